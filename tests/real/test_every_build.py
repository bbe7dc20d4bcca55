import pytest

from matrix.core.model.build import FromSource
from matrix.inputs.builds import catalogue
from tests.command import PROGRAMS

pytestmark = [pytest.mark.docker, pytest.mark.slow]
# What Debian unstable has on some day says nothing about our code.
FIXED = [build for build in catalogue() if not build.rolls]
# These take long to compile, so they are tested in the part that compiles them anyway.
COMPILED = [build for build in FIXED if isinstance(build.origin, FromSource)]
PACKAGED = [build for build in FIXED if build not in COMPILED]


@pytest.mark.parametrize("build", PACKAGED, ids=lambda build: build.id)
def test_hello_in_every_language(command, build):
    assert_every_language_runs(command, build)


def assert_every_language_runs(command, build):
    variants = ["c", "cxx", "mpif-h", "mpi", "python", *{"mpi_f08"} & set(build.fortran)]
    command("run", PROGRAMS / "hello", "--mpi", build.id, "--set", f"variant={','.join(variants)}")
    expected = dict.fromkeys(variants, "pass")
    if "mpi" not in build.fortran:
        expected["mpi"] = "skip"
    if "fortran" not in build.languages:
        expected["mpif-h"] = "skip"
    if "python" not in build.languages:
        expected["python"] = "skip"
    assert command.verdicts() == expected
    assert all(cell["reason"] for cell in command.cells() if cell["verdict"] == "skip")
