import re
import shutil
import subprocess
import uuid

import pytest

from tests.command import HELLO, MPICH, eventually
from tests.real.services import docker


@pytest.fixture(scope="package", autouse=True)
def _proof_cache(request, tmp_path_factory):
    """Start each pytest run with no proof or binary, since an old one could hide a fault."""
    folder = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):  # the workers of one run share theirs
        folder = folder.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPI_MATRIX_PROOF_CACHE", str(folder / "proof-cache"))
        yield


def container_of(mark):
    """Return the container in which the cell with that mark sleeps."""
    for name in docker("ps", "-qf", "label=io.mpi-matrix.run").stdout.split():
        if f"driver-{mark}" in docker("top", name, check=False).stdout:
            return name
    return None


@pytest.fixture
def sleeping(command):
    """Starts a run whose second cell sleeps, and gives the driver and that cell's container."""

    def start(*options, **variables):
        mark = uuid.uuid4().hex
        (command.folder / "naps.py").write_text(
            f"import os\nos.execvp('bash', ['bash', '-c', 'exec -a driver-{mark} sleep 600'])\n"
        )
        shutil.copy(HELLO, command.folder / "first.c")
        shutil.copy(HELLO, command.folder / "last.c")
        words = ["run", "first.c", "naps.py", "last.c", "--mpi", MPICH, "-j1", "--timeout=600"]
        driver = command.start(*words, *options, env=variables)
        container = eventually(lambda: container_of(mark))
        eventually(command.cells)
        return driver, container

    return start


@pytest.fixture
def bundle(command):
    """Bundles a cell, by default the only one, and gives the lines that `bundle` printed."""
    made = []

    def make(*options, cell=None, **how):
        if cell is None:
            (cell,) = (each["id"] for each in command.cells())
        said = command("bundle", cell, *options, **how)
        lines = dict(re.findall(r"^(image|run|context|saved|pushed|report) +(.*)", said, re.M))
        made.extend(filter(None, [lines.get("image")]))
        return lines | {"all": said}

    yield make
    for image in made:
        subprocess.run(["docker", "rmi", image], capture_output=True)
