"""What a run keeps of its grid file, and says of it. The engine is a fake."""

import pytest

from tests.command import MPICH, OPENMPI
from tests.unit import test_reruns
from tests.unit.test_printed_commands import rerun_in
from tests.unit.test_reruns import RUN, WRONG

engine = test_reruns.engine
GRID = f'[[grid]]\nrepro = "bug.c"\nmpi = ["{MPICH}", "{OPENMPI}"]\n'


def entry(selects, verdict="pass"):
    return f'[[expect]]\n{selects}\nverdict = "{verdict}"\nreason = "known"\n'


@pytest.mark.parametrize("reader", ["show bug", "report", "report --format html"])
def test_a_rerun_line_names_the_file_that_has_the_cells_expectations(command, engine, here, reader):
    (here / "ci.toml").write_text(entry("ranks = 2", "crash"))
    engine.script = [WRONG] * 3
    command(*RUN, "--grid=ci.toml", status=1)
    command("run", "--failed", status=1)
    command("merge", "results", "--results=deep/copy")
    for folder in ("results", "deep/copy"):
        line = rerun_in(command(*reader.split(), "--results", folder))
        assert " --grid ci.toml" in line.replace("./", "")
    command(*RUN, status=1)
    assert "--grid" not in rerun_in(command(*reader.split()))


@pytest.mark.parametrize(
    ("words", "warned"), [([], "24"), (["--shard=1/2"], "24"), (["-k", MPICH], ""), (["bug.c"], "")]
)
def test_an_expectation_that_no_cell_meets_draws_a_warning(command, engine, here, words, warned):
    ids = [f'cell = "bug/{MPICH}/single/n{ranks}"' for ranks in (2, 3)]
    entries = map(entry, [f'mpi = "{OPENMPI}"', 'repro = "bgu"', *ids])
    (here / "matrix.toml").write_text(GRID + "".join(entries))
    _, _, notes = command.run(["run", *words], {}, "")
    assert "".join(n for n in "1234" if f"[[expect]] {n} of " in notes) == warned
