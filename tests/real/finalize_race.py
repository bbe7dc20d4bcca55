"""Over UCX's TCP, Debian 12's MPICH hangs in MPI_Finalize at times, whatever the program does."""

import re


def _is_the_race(cell):
    over_ucx_tcp = cell["env"] == "two-node" or cell["settings"].get("transport") == "tcp"
    stuck = re.search(r"stuck: ranks 0-1 in MPI_Finalize \([^)]*\)$", cell["reason"])
    return cell["mpi"] == "mpich-4.0.2-debian12" and over_ucx_tcp and bool(stuck)


def run_and_spare_the_race(command, *words):
    """Run a grid, and give the cells that the race did not strike. Each must be as expected."""
    status, out, errors = command.run(["run", *words], None, "")
    assert "Traceback" not in errors, errors
    cells = [cell for cell in command.cells() if not _is_the_race(cell)]
    unexpected = {
        cell["id"]: f"{cell['verdict']}: {cell['reason']}"
        for cell in cells
        if cell["verdict"] not in (*cell["allowed"], "skip")
    }
    assert unexpected == {}
    assert status == int(len(cells) < len(command.cells())), out + errors
    return cells
