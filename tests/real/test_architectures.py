import pytest

from tests.command import CRASHES, DEADLOCK, ENDINGS, HELLO, PROGRAMS
from tests.real.sabotage import probe_groups, report_of

pytestmark = pytest.mark.docker
slow = pytest.mark.slow
OPENMPI, MPICH = "openmpi-4.1.4-debian12", "mpich-4.0.2-debian12"
ARCHITECTURES = ["i386", pytest.param("aarch64", marks=slow), pytest.param("ppc64le", marks=slow)]


def test_mpich_cannot_pack_a_long_double_on_i386_alone(command):
    command("run", "long-double", "--env=single,i386", "--mpi", MPICH)
    assert command.verdicts(lambda cell: cell["env"]) == {"single": "pass", "i386": "error"}


@pytest.mark.parametrize("env", ARCHITECTURES)
def test_native_ranks_make_the_cell_broken(env):
    def compile_for_the_host(plan):
        (group,) = probe_groups(plan)
        group["program"]["compile"][0] = "mpicc"
        group |= {"start": group["start"][1:], "starter": "", "preloads": []}
        group["on_crash"] = "trace"
        (probe,) = plan.job["probes"]
        probe["claims"] = [claim for claim in probe["claims"] if claim["fact"] == "machine"]
        return plan.session, plan.job

    report = report_of(compile_for_the_host, mpi=MPICH, env=env)
    assert report.verdict == "broken"
    assert "rank 0 has machine 'x86_64 8'" in report.reason


def test_a_build_command_cannot_pass_off_a_64_bit_program(command):
    (command.folder / "main.c").write_bytes(HELLO.read_bytes())
    build = 'source = "main.c"\nbuild = "/usr/bin/mpicc main.c -o program"\n'
    (command.folder / "repro.toml").write_text(build)
    command("run", ".", "--env=i386", "--mpi", MPICH, status=3)
    (cell,) = command.cells()
    assert cell["verdict"] == "broken"
    assert "a program for the host's architecture" in cell["reason"]


@slow
@pytest.mark.parametrize("mpi", [MPICH, OPENMPI])
@pytest.mark.parametrize("env", ARCHITECTURES)
def test_a_hang_and_a_crash_have_stacks(command, env, mpi):
    common = ["--mpi", mpi, "--env", env, "--timeout", "4" if env == "i386" else "15"]
    command("run", ENDINGS, CRASHES, *common, "--set", "variant=hang,everywhere")
    said = command.reasons()
    assert said["hang"].endswith(f"{'stuck' if env == 'i386' else 'stuck or slow'}: {DEADLOCK}")
    assert "SIGSEGV at main.c:14" in said["everywhere"]


def test_a_script_compiles_and_starts_32_bit_programs(command):
    (command.folder / "hello.c").write_bytes(HELLO.read_bytes())
    (command.folder / "report.sh").write_text(
        "mpicc hello.c\nod -An -j4 -N1 -tu1 a.out | grep -w 1\nmpiexec -n 2 ./a.out\n./a.out\n"
    )
    command("run", "report.sh", "--env=i386", "--mpi", MPICH)
    (cell,) = command.cells()
    assert [launch["verdict"] for launch in cell["runs"][0]["launches"]] == ["pass", "pass"]


@slow
@pytest.mark.parametrize("env", ["i386", "aarch64", "ppc64le"])
def test_every_language_runs_on_both_builds(command, env):
    command("run", PROGRAMS / "hello", "--env", env)
    assert [cell["verdict"] for cell in command.cells()] == ["pass"] * 12
