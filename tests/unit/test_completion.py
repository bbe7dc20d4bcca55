"""Completion, in a real bash."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from matrix.results.folder import writing
from tests.builders import a_result

pytestmark = pytest.mark.needs("bash")
ASK = """
eval "$(mpi-matrix completion bash)"
compopt() { [ "$2" != default ] || echo "<files>"; }
COMP_WORDS=(mpi-matrix "$@") COMP_CWORD=$#
_mpi_matrix_completion mpi-matrix
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ver", ["versions"]),
        ("run --laun", ["--launcher-args"]),
        ("run --mpi mvapich-4.1", ["mvapich-4.1"]),
        ("run --env nfs3-n", ["nfs3-nolock", "nfs3-nolockd"]),
        ("run --set io", ["io=ompio", "io=romio"]),
        ("run file-v", ["file-view"]),
        ("run b", ["<files>"]),
        ("show b", ["bug/mpich-5.0.2/single/n2"]),
        ("nonsense --x", []),
    ],
)
def test_bash_completes(here, line, offered):
    (here / "bug.c").touch()
    with writing(here / "results") as folder:
        folder.add(a_result())
        folder.add(a_result(repro="b$(touch x)"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", ASK, "bash", *line.split()],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert (done.stdout.split(), done.stderr) == (offered, "")
