"""The main grid for ReFrame: its Docker platform, one container a cell."""

import os
from pathlib import Path

import reframe
import reframe.utility.sanity as sanity
from reframe.core.builtins import parameter, run_before, sanity_function


@reframe.simple_test
class Cell(reframe.RunOnlyRegressionTest):
    valid_systems = ["*"]  # noqa: RUF012
    valid_prog_environs = ["*"]  # noqa: RUF012
    image = parameter(os.environ["IMAGES"].split())
    program = parameter(sorted(path.name for path in Path(os.environ["SOURCES"]).glob("*.c")))
    sourcesdir = os.environ["SOURCES"]

    @run_before("run")
    def in_a_container(self) -> None:
        platform = self.container_platform
        platform.image, platform.pull_image = self.image, False
        platform.command = f"sh -c 'mpicc -g {self.program} -o /tmp/a && mpiexec -n 2 /tmp/a'"

    @sanity_function
    def is_right(self) -> object:
        return sanity.assert_found("right", self.stdout)
