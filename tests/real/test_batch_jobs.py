"""Job scripts and pasted sessions on real MPI, as their authors wrote them."""

import re

import pytest

from tests.command import MPICH, OPENMPI
from tests.real.test_layouts import OLD_OPENMPI, PRELUDE, WHERE

pytestmark = pytest.mark.docker
SPAWNS = r"""
#include <mpi.h>
int main(int argc, char **argv) {
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    if (other == MPI_COMM_NULL)
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other,
                       MPI_ERRCODES_IGNORE);
    MPI_Comm_disconnect(&other);
    return MPI_Finalize();
}
"""
CRASHES = "#include <mpi.h>\nint main() {\n    MPI_Init(0, 0);\n    return *(volatile int *)0;\n}\n"
ALONE = "./where\nmpicc spawns.c -o spawns\n./spawns\n"
JOBS = {
    "slurm.sbatch": f"""#!/bin/bash -l
#SBATCH --nodes=2 --ntasks=3 --job-name=heat
{PRELUDE}ompi_info | head -1; mpichversion; nvidia-smi
[ "$SLURM_JOB_NAME $SLURM_TASKS_PER_NODE" = "heat 2,1" ]
srun ./where > out; [ "$(nodes)" = "0 0 1" ]
scontrol show hostnames "$SLURM_JOB_NODELIST" > hosts
mpirun -n 2 -hostfile hosts ./where > out; [ "$(nodes)" = "0 1" ]
{ALONE}cat /etc/redhat-release
""",
    "pbs.job": f"""#PBS -l select=1:ncpus=8:mpiprocs=1+1:mpiprocs=2
cd /; cd $PBS_O_WORKDIR
{PRELUDE}mpirun -np $(wc -l < $PBS_NODEFILE) -machinefile $PBS_NODEFILE ./where > out
[ "$(nodes) $PBS_NP $PBS_NUM_NODES" = "0 1 1 3 2" ]
{ALONE}""",
}


def run(command, here, files, names, *options, status):
    for name, text in ({"where.c": WHERE, "spawns.c": SPAWNS} | files).items():
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text(text)
    said = command("run", *names, *options, status=status)
    return {cell["repro"]: cell for cell in command.cells()}, said


@pytest.mark.parametrize(
    "build", [OPENMPI, MPICH, pytest.param(OLD_OPENMPI, marks=pytest.mark.slow)]
)
def test_a_job_has_its_nodes_and_variables_and_no_mpi_looks_for_the_scheduler(command, here, build):
    cells, _ = run(command, here, JOBS, JOBS, "--mpi", build, status=0)
    assert [(c["verdict"], c["env"], c["ranks"]) for c in cells.values()] == [
        ("pass", "two-node", 3)
    ] * 2


def test_jobs_and_sessions_run_as_they_are_or_are_told_why_not(command, here):
    prompt = "(base) [me@login1 bug]$ "
    files = {
        "p/Makefile": "where: src/where.c\n\tmpicc src/where.c -o where\n",
        "p/src/where.c": WHERE,
        "p/jobs/array.slurm": "#!/bin/sh -e\n#SBATCH -a 1-5:2 -D run -o logs/%x-%a.out\n"
        'make -C "$SLURM_SUBMIT_DIR"\nsrun -n 1 "$SLURM_SUBMIT_DIR/where"\n'
        "grep -q '^0 ' logs/array.slurm-$SLURM_ARRAY_TASK_ID.out\n",
        "session.log": f"{prompt}cat bug.c\n{CRASHES}{prompt}cat go\n#SBATCH -n 1\nsrun ./a.out\n"
        f"{prompt}mpicc bug.c\n{prompt}sbatch go\nSubmitted batch job 7\n{prompt}ompi_info\n",
        "built.pbs": "#PBS -l nodes=1:ppn=2\ncd $PBS_O_WORKDIR\nmpirun ./where\n",
        "unbuilt.pbs": "#PBS -l nodes=1:ppn=2\nmpirun ./heat\n",
        "log.sh": "#SBATCH -n 1\nset -eu; mpicc where.c -o $TMPDIR/$USER; srun $TMPDIR/$USER\n"
        "grep -q '^0 ' slurm-$SLURM_JOB_ID.out\n",
        "home.sh": "mpicc where.c\nmpirun ./a.out > out\ncp out ~/results/\n",
        "spread.sh": "mpicc where.c\nsbcast a.out /tmp/a\nsrun /tmp/a\n",
        "away.sh": "set -e\ncd /gpfs/me/run\nmpirun ./heat\n",
        "sizes.sh": "mpicc where.c\nfor n in 1 2; do sbatch -n $n --wrap 'mpirun ./a.out'; done\n",
    }
    names = [name for name in files if name not in ("p/Makefile", "p/src/where.c")]
    cells, _ = run(command, here, files, names, "--mpi", MPICH, status=3)
    expected = {
        "array": "pass",
        "built": "pass",
        "session": r"crash: .*bug\.c:4",
        "unbuilt": r"nobuild: .*unbuilt.pbs:2 \(`mpirun ./heat`\).*build it first",
        "log": "pass",
        "home": r"broken: home.sh:3 .*your home folder is not in a cell",
        "spread": r"broken: spread.sh:2 .*no command sbcast.*no such program",
        "away": r"broken: .*away.sh:2 \(`cd /gpfs/me/run`\).*use a path inside",
        "sizes": "broken: .*sbatch -n 1.*--set layout",
    }
    for name, pattern in expected.items():
        assert re.match(pattern, f"{cells[name]['verdict']}: {cells[name]['reason']}"), name
    assert len(cells["array"]["runs"][0]["launches"]) == 3
