"""Writes layers as a Dockerfile, with the files that its steps need."""

import io
import shlex
from collections.abc import Sequence
from typing import assert_never

from matrix.core.paths import CONTAINERS
from matrix.core.templating import render_template
from matrix.images.layers import (
    CompileMpi,
    Layer,
    RunScript,
    Step,
    UnpackConda,
    UnpackWheels,
    script_step,
    write_inputs,
)
from matrix.images.toolchain import FETCHING_TOOLS


def dockerfile_context(
    base: str, layers: Sequence[Layer], title: str, tag: str, last_instructions: list[str]
) -> dict[str, bytes]:
    """Return the files from which `docker build` makes these layers, by their paths."""
    writer = _ContextWriter()
    described = [
        {"name": layer.name, "runs": writer.add(layer), "variables": layer.variables}
        for layer in layers
    ]
    dockerfile = render_template(
        CONTAINERS / "bundle/Dockerfile.jinja",
        cell=title,
        tag=tag,
        base=base,
        layers=described,
        configuration=last_instructions,
    )
    return writer.files | {"Dockerfile": dockerfile.encode()}


class _ContextWriter:
    """Turns steps into scripts, and gives each script a numbered folder."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._count = 0
        self._can_fetch = False

    def add(self, layer: Layer) -> list[tuple[str, str]]:
        """Add a layer's files, and return the folder and the command of each of its scripts."""
        runs = []
        for script in self._scripts_of_layer(layer):
            self._count += 1
            folder = f"steps/{self._count:02}"
            files = script.fetch_files() | {script.name: script.text.encode()}
            self.files |= {f"{folder}/{name}": content for name, content in files.items()}
            command = ["sh", "-e", f"/run/build/{script.name}", *script.arguments]
            runs.append((folder, shlex.join(command)))
        return runs

    def _scripts_of_layer(self, layer: Layer) -> list[RunScript]:
        return [script for step in layer.steps for script in self._scripts_of(step)]

    def _scripts_of(self, step: Step) -> list[RunScript]:
        match step:
            case RunScript():
                return [step]
            case UnpackConda():
                return self._unpacking(step, ["--no-deps", "--no-cache-dir", step.packages.rattler])
            case UnpackWheels():
                return self._unpacking(step, step.packages.pip_arguments)
            case CompileMpi():
                inputs = io.BytesIO()
                write_inputs(step.source, inputs)
                return [
                    *self._scripts_of_layer(step.tools),
                    script_step("unpack-source.sh", files={"source.tar": inputs.getvalue()}),
                    step.script,
                    script_step("remove.sh", "/build", "/ccache"),
                ]
            case _:
                assert_never(step)

    def _unpacking(self, step: UnpackConda | UnpackWheels, wheels: list[str]) -> list[RunScript]:
        """Return the scripts that download and unpack. One RUN does both, so no download stays."""
        unpack = step.script
        files = step.files | {unpack.name: unpack.text.encode()}
        fetch = script_step("fetch-and-unpack.sh", unpack.name, step.prefix, *wheels, files=files)
        return [*self._fetching_tools(), fetch]

    def _fetching_tools(self) -> list[RunScript]:
        """Return, the first time only, the script that lets the image download packages."""
        if self._can_fetch:
            return []
        self._can_fetch = True
        return [script_step("apt.sh", *FETCHING_TOOLS)]
