import re

import pytest

from tests.command import MPICH, OPENMPI, PROGRAMS

pytestmark = pytest.mark.docker
CHECKER = PROGRAMS / "checker"
C_VARIANTS = "listener,survived,unwaited,thread,early,stuck,truncated,invalid,provoked,epoch"
ALL_BUT_F08 = f"{C_VARIANTS},slow,restarted,beyond,fortran-header,fortran-module,python"
INTEL = "intelmpi-2021.18.1-pypi"


def marked(variant):
    """Return what the sources' comments expect of a variant. A question mark means a warning."""
    pattern = rf"[*!#] {variant.partition('-')[0]}: ([a-z-]+)(\??)"
    return {
        (f"{source.name}:{number}", found[1], "warning" if found[2] else "error")
        for source in CHECKER.glob("wrong.*")
        for number, line in enumerate(source.read_text().splitlines(), 1)
        if (found := re.search(pattern, line))
    }


def check(command, mpi, variants, *options, status=1):
    words = ["run", CHECKER, "--mpi", mpi, "--set=check=mpi", f"--set=variant={variants}"]
    command(*words, *options, status=status)
    cells = {cell["settings"]["variant"]: cell for cell in command.cells()}
    assert sorted(cells) == sorted(variants.split(","))
    for variant, cell in cells.items():
        assert cell["runs"][0]["checked"]["inactive"] == "", variant
        found = {(each["location"], each["kind"], each["severity"]) for each in cell["findings"]}
        assert found == marked(variant), variant
    return cells


@pytest.mark.parametrize("mpi", [pytest.param(OPENMPI, marks=pytest.mark.slow), MPICH])
def test_each_error_is_named_at_its_line(command, mpi):
    cells = check(command, mpi, f"{C_VARIANTS},fortran-f08,python", "--timeout=600")
    assert len(marked("survived")) > 10
    assert cells["stuck"]["runs"][0]["diagnosis"]["timeout"] < 600


@pytest.mark.parametrize("mpi", [OPENMPI, pytest.param(MPICH, marks=pytest.mark.slow)])
def test_unusual_but_legal_calls_draw_nothing(command, mpi):
    refuses = mpi == MPICH  # a count of `spawn` that matters only at the root
    variants = "legal,rare,legal-module,legal-f08,spawn"
    cells = check(command, mpi, variants, "--ranks=4", status=int(refuses))
    if refuses:
        assert cells.pop("spawn")["verdict"] == "error"
    assert {cell["verdict"] for cell in cells.values()} == {"pass"}
    not_checked = cells["legal"]["runs"][0]["checked"]["not_checked"]
    passed_through = "MPI_Psend_init" in " ".join(not_checked)
    assert passed_through == (mpi == MPICH)


@pytest.mark.slow
@pytest.mark.parametrize("mpi", [OPENMPI, MPICH, "openmpi-4.1.6", "mpich-4.0.2-debian12"])
def test_every_binding_and_the_rarer_errors(command, mpi):
    check(command, mpi, f"{ALL_BUT_F08},fortran-f08")


@pytest.mark.slow
def test_intel_mpi_is_checked_in_every_binding_that_gfortran_can_use(command):
    check(command, INTEL, ALL_BUT_F08)
    # Intel ships mpi_f08 for its own compiler only.
    words = ["run", CHECKER, "--mpi", INTEL, "--set=check=mpi", "--set=variant=fortran-f08"]
    command(*words, status=1)
    [cell] = [each for each in command.cells() if each["settings"]["variant"] == "fortran-f08"]
    assert cell["verdict"] == "nobuild"
    assert "mpi_f08.mod" in cell["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("env", ["two-node", "nfs3"])
def test_the_logs_come_back_from_other_nodes(command, env):
    check(command, MPICH, "survived,stuck", f"--env={env}")
