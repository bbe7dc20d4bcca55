"""Launchers' lines, layouts and tuning variables on real MPI. Each test is one grid."""

import re
import shlex

import pytest

from tests.command import MPICH, OPENMPI

pytestmark = pytest.mark.docker
OLD_OPENMPI = "openmpi-4.1.6"
WHERE = r"""
#include <mpi.h>
#include <stdio.h>
int main(void) {
    char name[MPI_MAX_PROCESSOR_NAME];
    int rank, length;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Get_processor_name(name, &length);
    printf("%d %s\n", rank, name);
    return MPI_Finalize();
}
"""
PRELUDE = """set -e
mpicc where.c -o where
nodes() { sort -n out | sed 's/.* node//' | xargs | tee /dev/stderr; }
"""
APP = "printf -- '-n 1 hostname\\n{}-n 1 echo second\\n' > job.conf\n".format


@pytest.fixture
def run(command, here):
    def run(scripts, *options, status=0):
        (here / "where.c").write_text(WHERE)
        for name, text in scripts.items():
            (here / f"{name}.sh").write_text(text)
        said = command("run", *(f"{name}.sh" for name in scripts), *options, status=status)
        return {cell["repro"]: cell for cell in command.cells()}, said

    return run


def expecting(*launches):
    lines = [f'mpirun {flags} ./where > out; [ "$(nodes)" = "{on}" ]' for flags, on in launches]
    return PRELUDE + "\n".join(lines)


@pytest.mark.parametrize(
    "build", [OPENMPI, MPICH, pytest.param(OLD_OPENMPI, marks=pytest.mark.slow)]
)
def test_each_launch_gets_its_own_layout(run, here, build):
    (here / "hosts").write_text("a:1\r\nb:2 # two\r\n")
    lists = expecting(
        ("-f hosts", "0 1 1"),
        ("--host a,b -N 2", "0 0 1 1"),
        ("-H a,b -ppn 2 --map-by node", "0 1 0 1"),
        ("-hosts a,b:2,a", "0 1 1 0"),
        ("-n 2", "0 0"),
    )
    batch = "#SBATCH --nodes=2\n#SBATCH --ntasks=4\n" + expecting(("", "0 0 1 1"))
    cells, _ = run({"lists": lists, "batch": batch}, "--mpi", build)
    assert {(c["verdict"], c["env"], c["ranks"]) for c in cells.values()} == {
        ("pass", "two-node", 4)
    }
    assert cells["batch"]["warnings"] == []


def test_a_layout_that_is_known_late_is_a_skip_whose_command_runs(run, command):
    script = expecting(("--host $(echo a b c | tr ' ' ,)", "0 1 2"))
    cells, said = run({"late": script}, "--mpi", MPICH, status=3)
    assert cells["late"]["verdict"] == "skip"
    command(*shlex.split(re.search(r"\$ \S*mpi-matrix (run .*)", said)[1]))
    assert command.verdicts(lambda cell: cell["env"]) == {"single": "skip", "many-node": "pass"}


@pytest.mark.parametrize(
    ("build", "layout", "hosts"),
    [
        (OPENMPI, "1+2+1", 3),
        pytest.param("intelmpi", "1+2", 2, marks=pytest.mark.slow),
        pytest.param(MPICH, "32x2", 32, marks=pytest.mark.slow),
    ],
)
def test_a_plain_program_sees_a_host_name_for_each_node(command, here, build, layout, hosts):
    (here / "where.c").write_text(WHERE)
    command("run", "where.c", "--mpi", build, "--set", f"layout={layout}", "--timeout=600")
    (cell,) = command.cells()
    assert len(set(re.findall(r"^\d+ (node\d+)$", command.log(cell), re.M))) == hosts
    assert any(f"placed as {layout}" in claim for claim in cell["provenance"]["proved"])


def test_a_script_is_told_of_unknown_variables_and_skips_absent_components(run, command):
    launch = "mpicc where.c -o where\n{}\nmpirun {} -n 2 ./where\n".format
    shows = 'test "$(mpirun --mca mpi_yield_when_idle 0 -n 1 env | grep _yield_ | cut -d= -f2)"'
    scripts = {
        "typos": launch("export OMPI_MCA_btll=a", "-x OMPI_MCA_pmll=a --mca osc_typo 1"),
        "right": launch(
            f"{shows} = 0 || exit\nexport PMIX_MCA_gds=hash OMPI_MCA_io=^romio321",
            "--mca btl self,vader,tcp --mca btl_vader_eager_limit 4096 --mca rmaps_base_verbose 0",
        ),
        "flag": launch("", "--mca io romio321"),
        "export": launch("export OMPI_MCA_osc=pt2pt", ""),
        "alone": "mpicc where.c -o where; OMPI_MCA_btl=openib ./where",
    }
    cells, _ = run(scripts, "--mpi", OPENMPI, "--var=OMPI_MCA_pml=ob1")
    verdicts = {name: cell["verdict"] for name, cell in cells.items()}
    assert verdicts == dict.fromkeys(scripts, "skip") | {"typos": "pass", "right": "pass"}
    assert len(cells["typos"]["warnings"]) == 3
    assert cells["right"]["warnings"] == []
    assert "no component romio321" in cells["flag"]["reason"]
    assert "OMPI_MCA_pml=ob1" in cells["right"]["runs"][0]["launches"][-1]["command"]


def test_a_script_from_a_cluster_runs_or_is_told_what_it_cannot_have(run):
    batch = 'cd /; cd "$SLURM_SUBMIT_DIR"\nmpirun -n $SLURM_NTASKS ./where | grep "^2 "'
    scripts = {
        "batch": f"#SBATCH -n 3\n{PRELUDE}{batch}",
        "ssh": expecting(("--mca plm_ssh_agent ssh -H a,b,b", "0 1 1")),
        "cores": expecting(("-n 2 --map-by package:PE=9999 --bind-to core", "0 0")),
        "tuned": "echo 'pml = yalla' > mine\n" + expecting(("--tune mine -n 2", "0 0")),
    }
    cells, _ = run(scripts, "--mpi", OPENMPI)
    verdicts = {name: cell["verdict"] for name, cell in cells.items()}
    assert verdicts == {"batch": "pass", "ssh": "pass", "cores": "skip", "tuned": "skip"}
    assert "more cores" in cells["cores"]["reason"]


def verdicts_of(cells):
    return {name: cell["verdict"] for name, cell in cells.items()}


def test_hydra_gets_its_own_line_and_a_flag_that_it_lacks_is_a_skip(run):
    scripts = {
        "file": APP("\n") + "mpiexec -l -configfile job.conf | grep '1. second'",
        "bound": "mpiexec -bind-to core -np 1 nproc | grep -x '[12]'",
        "unknown": "mpiexec --novel test -n 1 hostname",
        "value": "mpiexec -l --bind-to core:overload-allowed -n 1 hostname",
        "idle": "echo true > a; chmod +x a; echo '-n 1 sh ./a' > f; mpiexec -configfile f",
    }
    cells, _ = run(scripts, "--mpi", MPICH, status=3)
    assert verdicts_of(cells) == {
        "file": "pass",
        "bound": "pass",
        "idle": "broken",
        "unknown": "skip",
        "value": "skip",
    }
    assert "`--novel test`" in cells["unknown"]["reason"]
    assert "`--bind-to core:overload-allowed`" in cells["value"]["reason"]
    assert "-bind-to core -np 1" in cells["bound"]["runs"][0]["launches"][0]["command"]


def test_a_launcher_that_fails_on_its_own_flag_is_an_error_and_on_our_nodes_is_not(run):
    scripts = {
        "file": APP("") + "mpirun --app job.conf | grep second",
        "blank": APP("\n") + "mpirun --tag-output --app job.conf",
        "typo": "mpirun --bind-to bogus -n 1 hostname",
        "network": "mpirun --mca oob_tcp_if_include ib0 -n 1 hostname",
        "path": "mkdir bin; cp /bin/true bin/it; mpirun --path bin --prefix /theirs -n 1 hostname",
    }
    cells, _ = run(scripts, "--mpi", OPENMPI, "--env=two-node", status=1)
    assert verdicts_of(cells) == {
        "file": "pass",
        "blank": "error",
        "network": "skip",
        "typo": "skip",
        "path": "pass",
    }
    assert "SIGSEGV. It started no job with `--app job.conf`" in cells["blank"]["reason"]


@pytest.mark.slow
def test_the_release_that_ignores_its_app_file_is_the_one_that_fails(run, command):
    builds = {"openmpi-4.1.4": "pass", "openmpi-5.0.2": "error", "openmpi-5.0.8": "pass"}
    options = [f"--mpi={build}" for build in builds]
    run({"file": APP("") + "mpirun --app job.conf"}, *options, status=1)
    assert command.verdicts(lambda cell: cell["mpi"]) == builds


def test_an_unknown_flag_of_a_plain_program_is_a_skip(command, here):
    (here / "where.c").write_text(WHERE)
    command("run", "where.c", "--mpi", MPICH, "--launcher-args=-l --novel", status=3)
    (cell,) = command.cells()
    assert (cell["verdict"], "`--novel`" in cell["reason"]) == ("skip", True)


@pytest.mark.parametrize(
    "build", [OPENMPI, MPICH, pytest.param(OLD_OPENMPI, marks=pytest.mark.slow)]
)
def test_srun_starts_the_ranks_of_a_job(run, build):
    steps = """
        srun --mpi=pmix ./where > out; [ "$(nodes)" = "0 0 1 1" ]
        srun -m cyclic -o out sh -c 'echo $SLURM_PROCID $(hostname)$SLURM_LOCALID'
        [ "$(nodes)" = "00 10 01 11" ]
        echo both > in; [ "$(srun -n 2 cat < in | xargs)" = "both both" ]
        printf '0 ./where\\n1-2 ./where a\\n3 ./where b\\n' > roles
        srun --multi-prog roles > out; [ "$(nodes)" = "0 0 1 1" ]
    """
    scripts = {
        "job": f"#SBATCH -N 2 -n 4\n{PRELUDE}{steps}",
        "crash": "srun -N 2 -n 3 sh -c '[ $SLURM_PROCID != 2 ] || kill -SEGV $$'",
    }
    cells, _ = run(scripts, "--mpi", build, status=1)
    assert verdicts_of(cells) == {"job": "pass", "crash": "crash"}
    assert (cells["crash"]["env"], cells["crash"]["ranks"]) == ("two-node", 3)
    assert cells["crash"]["reason"].startswith("rank 2 died")
