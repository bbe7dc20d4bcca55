import pytest

from tests.command import HELLO, MPICH, PROGRAMS
from tests.real.sabotage import launched_by, probe_groups, report_of
from tests.real.services import assert_shows
from tests.real.test_every_build import COMPILED, assert_every_language_runs

pytestmark = pytest.mark.docker
LAM, HETERO = "lam-7.1.4-debian12", "openmpi-4.1.4-hetero"
DEBIAN = ["openmpi-4.1.4-debian12", "mpich-4.0.2-debian12"]


def test_a_mixed_job_runs_with_the_root_on_either_side(command):
    settings = ["--set", "root=little,big", "--set", "variant=c"]
    command("run", "column-scatter", "--env=mixed-endian", *settings, "--mpi", LAM, "--mpi", MPICH)
    cells = {(cell["mpi"], cell["settings"]["root"]): cell for cell in command.cells()}
    assert cells[LAM, "big"]["verdict"] == cells[LAM, "little"]["verdict"] == "pass"
    assert (
        "the ranks are 3 big-endian, then 3 little-endian"
        in cells[LAM, "big"]["provenance"]["proved"]
    )
    assert cells[MPICH, "big"]["verdict"] == "skip"


def test_a_rank_of_the_wrong_byte_order_makes_the_cell_broken():
    def all_native(plan):
        native, foreign = probe_groups(plan)
        foreign.update(native)
        return plan.session, launched_by(
            plan, plan.job["launcher"]["command"][-3], "127.0.0.1", "n0 n0"
        )

    def without_the_other_claims(plan):
        (probe,) = plan.job["probes"]
        probe["claims"] = [claim for claim in probe["claims"] if claim["fact"] == "byte_order"]
        return all_native(plan)

    report = report_of(without_the_other_claims, mpi=LAM, env="mixed-endian")
    assert report.verdict == "broken"
    assert "rank 1 has byte_order 'little'" in report.reason


def test_mpich_packs_external32_wrongly_on_s390x_alone(command):
    command("run", "external32", "--env=single,big-endian", "--mpi", DEBIAN[1], "--mpi", MPICH)
    assert command.verdicts(lambda cell: (cell["mpi"], cell["env"])) == {
        (DEBIAN[1], "single"): "pass",
        (DEBIAN[1], "big-endian"): "wrong",
        (MPICH, "single"): "pass",
        (MPICH, "big-endian"): "skip",
    }


@pytest.mark.slow
def test_a_bare_file_runs_in_both(command):
    command("run", HELLO, "--env", "big-endian", "--env", "mixed-endian")
    assert command.verdicts(lambda cell: cell["mpi"]) == dict.fromkeys([*DEBIAN, LAM], "pass")


@pytest.mark.slow
def test_every_language_and_ending_on_s390x(command):
    variants = "variant=c,cxx,mpif-h,mpi,python,segfault,abort,error,python-error"
    command("run", PROGRAMS / "hello", PROGRAMS / "endings", "--env=big-endian", "--set", variants)
    assert len(command.cells()) == 2 * 9
    assert "skip" not in {cell["verdict"] for cell in command.cells()}


@pytest.mark.slow
def test_a_pytest_file_shows_reversed_bytes_on_s390x(command):
    command("run", "subarray-write", "--env=big-endian", "--set=variant=external32")
    (cell,) = (each for each in command.cells() if each["verdict"] != "pass")
    assert cell["mpi"] == "mpich-4.0.2-debian12"
    tests = {test["name"]: test for test in cell["runs"][0]["tests"]}
    assert tests["test_size[external32]"]["verdict"] == "pass"
    assert f"[0, {1 << 24}," in tests["test_values[external32]"]["reason"]
    assert "ld.so" not in command.log(cell)


@pytest.mark.slow
@pytest.mark.parametrize("build", COMPILED, ids=lambda build: build.id)
def test_hello_in_every_language(command, build):
    assert_every_language_runs(command, build)


@pytest.mark.slow
def test_open_mpi_scatters_wrongly_in_a_mixed_job_alone(command):
    common = ["run", "column-scatter", "--mpi", HETERO, "--set", "variant=c,linear"]
    command(*common, "--env=single,big-endian,mixed-endian")
    verdicts = command.verdicts(lambda cell: (cell["env"], cell["settings"]["variant"]))
    assert verdicts.pop(("mixed-endian", "c")) == "wrong"
    assert list(verdicts.values()) == ["pass"] * 5


@pytest.mark.slow
def test_a_bundle_shows_the_wrong_scatter_with_no_flag_and_no_network(command, bundle):
    command("run", "column-scatter", "--mpi", HETERO, "--env=mixed-endian", "--set=variant=c")
    made = bundle()
    assert made["run"] == f"docker run --rm {made['image']}"
    assert_shows(made["image"], "wrong")
