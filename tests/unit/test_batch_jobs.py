"""What a job script gets from its scheduler and its modules, and what it is told if it stops."""

import subprocess

import pytest

from matrix.core.model.cell import Grid
from matrix.core.protocol.batch import read_submission
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.inputs.builds import catalogue, select
from matrix.inputs.expand import expand
from matrix.inputs.layouts import batch_of, launchers_of, layout_of
from matrix.inputs.modules import module_warnings
from matrix.runner.judge.script_lines import ScriptLines
from tests.unit.test_script_verdicts import told


def cells_of(here, script, name="job.sh", **axes):
    (here / name).parent.mkdir(parents=True, exist_ok=True)
    (here / name).write_text(script)
    return expand([Grid((str(here / name),), **axes)], catalogue(), {})


def variables_of(here, script, **axes):
    cell = cells_of(here, script, **axes)[0]
    batch = batch_of(cell, layout_of(cell))
    return batch["variables"] if batch else None


@pytest.mark.parametrize("name", ["job", "a.sbatch", "a.slurm", "a.PBS", "a.job", "a.sub"])
@pytest.mark.parametrize("start", ["", "#!/bin/bash -l\r\n", "\ufeff#PBS -N a\n"])
def test_a_job_script_needs_no_suffix_and_no_interpreter_line(here, name, start):
    assert cells_of(here, f"{start}mpirun ./a\n", name)[0].command == f"bash ./{name}"


def test_slurms_variables_tell_the_cells_layout(here):
    script = "#SBATCH -N 3 -n 5 -c4 -J heat --export=ALL,SIZE=9\nmpirun ./a"
    expected = {
        "SLURM_NTASKS": "5",
        "SLURM_NNODES": "3",
        "SLURM_NTASKS_PER_NODE": "2",
        "SIZE": "9",
        "SLURM_TASKS_PER_NODE": "2(x2),1",
        "SLURM_CPUS_ON_NODE": "8",
        "SLURM_JOB_NAME": "heat",
        "SLURM_JOB_NODELIST": "node0,node1,node2",
    }
    assert variables_of(here, script).items() >= expected.items()
    assert variables_of(here, script, ranks=(2,))["SLURM_NTASKS"] == "2"


def test_a_script_with_no_header_gets_the_variables_that_it_lacks(here):
    assert variables_of(here, "mpirun -n ${SLURM_NTASKS:-4} ./a # or srun it") is None
    assert variables_of(here, "cd $PBS_O_WORKDIR")["PBS_NP"] == "2"
    found = variables_of(here, "srun -n ${SLURM_NTASKS:-4} ./a")
    assert "SLURM_JOB_ID" in found and "SLURM_NTASKS" not in found


def test_a_real_job_keeps_slurms_variables_on_the_sites_nodes(here, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert variables_of(here, "#SBATCH -n 3\nmpirun ./a", env=("site",))["SLURM_NTASKS"] == "3"
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert variables_of(here, "#SBATCH -n 3\nmpirun ./a", env=("site",)) == {}


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        ("sbatch job", ("two-node", 4)),
        ("sbatch --exclusive -p short -n 6 job", ("two-node", 6)),
        ("(cd src && make); bash -c 'cd b'; sbatch job", ("two-node", 4)),
        ("sbatch < job", ("two-node", 4)),
        ("sbatch -N3 --wrap 'mpirun ./a'", ("many-node", 3)),
        ("salloc --nodes 2 -Qn 6\nmpirun ./a", ("two-node", 6)),
        ("qsub -I -l nodes=1:ppn=3\nmpirun ./a", ("single", 3)),
    ],
)
def test_a_job_that_a_script_submits_gives_the_layout(here, line, shape):
    (here / "job").write_text("#SBATCH -N 2 -n 4\nmpirun ./a\n")
    cell = cells_of(here, line, "submit.sh")[0]
    assert (cell.environment, cell.ranks) == shape


def test_a_submitted_job_does_not_fail_for_a_description(here):
    (here / "job").write_text("#SBATCH -n 2\nnvidia-smi\nmpirun ./a\n")
    files = cells_of(here, "sbatch job", "submit.sh")[0].reproducer.files
    assert b"nvidia-smi || true" in files["job"]


def test_a_submitters_flags_end_at_its_script():
    words = ["-V", "-v", "A=1", "-pe", "mpi", "4", "job", "-n"]
    assert read_submission("qsub", words) == ("#PBS -V -v A=1 -pe mpi 4", ["job", "-n"])


@pytest.mark.parametrize(
    ("body", "start", "takes_the_project"),
    [
        ("cd $SLURM_SUBMIT_DIR\nmake\nmpirun ./a", "bash ./jobs/a.slurm", True),
        ("mpicc src/a.c\nmpirun ./a.out", "bash ./jobs/a.slurm", True),
        ("mkdir b; cd b; cmake ..", "bash ./jobs/a.slurm", True),
        ("make -C ..\nmpirun ../a in.dat", "cd ./jobs && ", True),
        ("cd $SLURM_SUBMIT_DIR/..\nmake", "cd ./jobs && ", True),
        ("mpicc ../src/a.c", "cd ./jobs && ", True),
        ("mpirun ./a in.dat", "bash ./a.slurm", False),
        ("cp ../../private.txt .", "bash ./a.slurm", False),
    ],
)
def test_a_job_in_a_subfolder_finds_its_project(here, body, start, takes_the_project):
    for name in ("private.txt", "p/Makefile", "p/src/a.c", "p/jobs/in.dat"):
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text("")
    cell = cells_of(here, f"#SBATCH -n 2\n{body}\n", "p/jobs/a.slurm")[0]
    files = cell.reproducer.files
    assert cell.command.startswith(start)
    assert ("src/a.c" in files) == takes_the_project
    assert "in.dat" not in body or any(name.endswith("in.dat") for name in files)
    assert not any("private" in name for name in files)


@pytest.mark.parametrize(
    ("lines", "builds"),
    [
        ("module load gcc/12.2.0 openmpi/4.1.6 hdf5/1.14-mpich", "openmpi-4.1.6"),
        ("module add OpenMPI/4.1.5-GCC-12.3.0", "openmpi-4.1.5"),
        ("module load mpi/openmpi-x86_64", "openmpi"),
        ("module load mpi/mpich-3.2-x86_64", "mpich-3.2.1"),
        ("V=4.1.2; module -q load mpich/$V-gcc", "mpich-4.1.2"),
        ("ml gcc openmpi/gcc/64/4.0.5", "openmpi-4.0.5"),
        ("ml openmpi/gcc-11.2/4.1.1", "openmpi-4.1.1"),
        ("ml mpich/gcc-11.2", "mpich"),
        ("ml openmpi/cuda/11.8/4.1.4", "openmpi-4.1.4"),
        ("ml openmpi/cuda/11.8/gcc/12/4.1.4", "openmpi-4.1.4"),
        ("ml openmpi/rocm/5.7/4.1.4", "openmpi-4.1.4"),
        ("ml openmpi/oneapi-2023/4.1.5", "openmpi-4.1.5"),
        ("ml openmpi/rocky-8/4.1.5", "openmpi-4.1.5"),
        ("ml gcc/12.2/openmpi/4.1.5", "openmpi-4.1.5"),
        ("ml mpich3", "mpich-3.4.3"),
        ("ml mpi/pgi_openmpi", "openmpi"),
        ("ml foss/2023a", "openmpi-4.1.5"),
        ("spack load openmpi @4.1.6 %gcc@12", "openmpi-4.1.6"),
        ("spack load hdf5 ^mpich@4.2", "mpich-4.2.3"),
        ("module load openmpi/4.1.8", "openmpi-4.1.8-pypi"),
        ("module load intel-oneapi-mpi/2021.9.0", "intelmpi-2021.9.0-pypi"),
        ("module load openmpi; module swap openmpi mpich/4.3.2", "mpich-4.3.2"),
        ("ml mpich; module purge; ml openmpi/5.0.8", "openmpi-5.0.8"),
        ("ml mpich; mpirun ./a; module unload mpich; ml openmpi/5.0.8", "mpich openmpi-5.0.8"),
        ("module load gcc mpi4py/3.1.4; module avail mpich; ml show mpich", "openmpi mpich"),
    ],
)
def test_a_module_picks_the_build(here, lines, builds):
    cells = cells_of(here, f"{lines}\nmpirun ./a\n")
    assert [cell.build for cell in cells] == [select(b, catalogue())[0] for b in builds.split()]
    assert not any(map(module_warnings, cells))


def test_the_choice_is_told_and_mpi_outranks_it(here, caplog):
    script = "#!/bin/bash\nmodule load openmpi/4.1.6\n"
    assert [cell.build.id for cell in cells_of(here, script, mpi=("mpich-4.3.2",))] == [
        "mpich-4.3.2"
    ]
    assert not caplog.messages
    cells_of(here, script)
    assert "job.sh:2 loads openmpi/4.1.6, so it runs on openmpi-4.1.6" in caplog.text


@pytest.mark.parametrize(
    ("module", "nearest"),
    [
        ("openmpi/4.1.0", "openmpi-4.1.1"),
        ("openmpi/1.10.2", "openmpi-3.1.0"),
        ("mpich/3.4.2", "mpich-3.4.3"),
    ],
)
def test_another_release_never_stands_in_silently(here, caplog, module, nearest):
    (cell,) = cells_of(here, f"module load {module}\n")
    (warning,) = module_warnings(cell)
    assert cell.build.id == nearest
    assert f"job.sh:1 loads {module}, but the catalogue has no" in warning
    assert caplog.messages == [warning]


def lines_of(script):
    return ScriptLines("bash ./job.sh", "/work", lambda name: script if name == "job.sh" else "")


@pytest.mark.parametrize(
    ("line", "said", "launches", "verdict", "advice"),
    [
        ("cmake .", "./job.sh: line 2: cmake: command not found", "", "broken", "with --apt"),
        ("box$ ls", "./job.sh: 2: box$: not found", "", "broken", "looks like a prompt"),
        ("sacct -j 1", "./job.sh: line 2: sacct: command not found", "pass", "broken", "line out"),
        ("cd /gpfs/me", "./job.sh: line 2: cd: /gpfs/me: No such file", "", "broken", "inside"),
        ("cp a ~/b/", "cp: cannot create '/tmp/b/': Not a directory", "pass", "broken", "home"),
        ("cp a $SCRATCH/", "cp: cannot create '/a': Read-only", "pass", "broken", "SCRATCH="),
        ("cp a /gpfs/", "cp: cannot create '/gpfs/': No such file", "pass", "broken", "inside"),
        ("cd $WORK", "./job.sh: line 2: WORK: unbound variable", "", "broken", "--var WORK="),
        ("cp /work/a b", "cp: cannot stat '/work/a': No such file", "pass", "wrong", "cannot stat"),
    ],
)
def test_a_script_that_stops_is_told_its_line_and_a_next_step(
    line, said, launches, verdict, advice
):
    found = told(1, launches, said=said, lines=lines_of(f"set -eu\n{line}\n"))
    assert found.startswith(verdict) and f"job.sh:2 (`{line}`): " in found and advice in found


def test_a_description_that_the_cell_lacks_explains_no_failure():
    said = "Files a and b differ\n./job.sh: line 2: ompi_info: command not found"
    found = told(1, "pass", said=said, lines=lines_of("diff a b\nompi_info || true\n"))
    assert found.startswith("wrong") and "differ" in found


def test_a_job_that_builds_nothing_is_told_to_build_first():
    launch = Diagnosis(Cause.COMPILE_ERROR, "no such program", missing=("./heat",), launch=1)
    found = lines_of("#SBATCH -n 2\nmpirun ./heat\n").with_missing_program(launch).message
    assert found.startswith("job.sh:2 (`mpirun ./heat`)") and "'make && sbatch job.sh'" in found
    assert "first" not in lines_of("make\nmpirun ./heat\n").with_missing_program(launch).message


@pytest.mark.parametrize(
    ("lines", "files", "build"),
    [
        ("module load gcc cmake\nsrun -o ./log ./heat", ["Makefile", "heat"], "make && "),
        ("cd bin; mpirun -f ./hosts time ./heat", ["bin/makefile"], "make -C ./bin && "),
        ("srun -n 2 heat.exe ./in", ["heat.F90"], "mpif90 ./heat.F90 -o ./heat.exe -lm && "),
        (
            "mpirun ./a : ./b",
            ["a.c", "b.c"],
            "mpicc ./a.c -o ./a -lm && mpicc ./b.c -o ./b -lm && ",
        ),
        ("make heat\nsrun ./heat", ["Makefile"], ""),
        ("srun python ./heat.py ./out", ["Makefile"], ""),
        ("srun hostname", ["Makefile"], ""),
        ("srun ./heat", ["other.c"], ""),
    ],
)
def test_a_job_that_builds_nothing_has_its_program_built_first(here, lines, files, build):
    for name in files:
        (here / name).parent.mkdir(exist_ok=True)
        (here / name).write_bytes(b"\x7fELF\0libmpi.so" if name == "heat" else b"\n")
    cell = cells_of(here, f"#SBATCH -n 2\n{lines}\n")[0]
    assert cell.command == f"{build}bash ./job.sh"
    assert not build or set(files) - {"heat"} <= set(cell.reproducer.files)


def test_only_a_script_that_calls_aprun_finds_it(here):
    found = launchers_of(cells_of(here, "aprun ./a")[0])
    assert {"srun", "aprun"} <= set(found) and "ibrun" not in found


def job_among(here, body, files):
    for name, text in files.items():
        (here / "w" / name).parent.mkdir(parents=True, exist_ok=True)
        (here / "w" / name).write_text(text)
    return cells_of(here, f"#SBATCH -n 2\n{body}\n", "w/bug/job.sh")[0]


@pytest.mark.parametrize(
    ("body", "files"),
    [
        ("mpicc a.c\nsrun ./a.out in", ["bug/a.c", "a.c", "a.out", "in"]),
        ("srun ./solver", ["solver.py"]),
        ("srun ./solver", ["solver.c"]),
        ("srun ./heat", ["bug/heat.c", "Makefile", "heat"]),
        ("echo > t.c; mpicc t.c; srun ./a.out", ["a.out", "Makefile"]),
    ],
)
def test_strays_above_a_job_do_not_move_it(here, body, files):
    cell = job_among(here, body, dict.fromkeys(files, ""))
    assert "job.sh" in cell.reproducer.files


@pytest.mark.parametrize("prebuilt", [{}, {"heat": "\x7fELF\0libmpi.so"}])
@pytest.mark.parametrize(("program", "start"), [("./heat", "bash ./bug/"), ("../heat", "cd ./bug")])
def test_a_job_that_builds_nothing_finds_the_makefile_above(here, program, start, prebuilt):
    files = {"Makefile": "heat: a.c\n", "a.c": "", "mesh.dat": ""}
    cell = job_among(here, f"srun {program}", files | prebuilt)
    assert cell.command.startswith(f"make && {start}")
    assert set(files) <= set(cell.reproducer.files)


@pytest.mark.parametrize("body", ["mpicc ../src/a.c; cat ../*.pdf ../keys/*", "make\nsrun ./all"])
@pytest.mark.parametrize("is_a_checkout", [False, True])
def test_a_job_takes_only_code_from_what_may_be_no_project(here, body, is_a_checkout):
    files = dict.fromkeys(["src/a.c", "tax.pdf", "keys/aws.csv", "Makefile"], "all:\n")
    if is_a_checkout:
        subprocess.run(["git", "init", "-q", here / "w"], check=True)
    taken = job_among(here, f"{body}\ncat bug/in", files | {"bug/in": ""}).reproducer.files
    assert {"src/a.c", "bug/in"} <= set(taken)
    assert {"tax.pdf" in taken, "keys/aws.csv" in taken} == {is_a_checkout}


def test_a_job_takes_nothing_from_a_folder_that_anyone_may_write(here):
    (here / "w").mkdir()
    (here / "w").chmod(0o777)
    assert list(job_among(here, "make", {"Makefile": ""}).reproducer.files) == ["job.sh"]


@pytest.mark.parametrize("module", ["foss/2018a", "foss/2031a", "mpich2"])
def test_an_old_or_unknown_module_is_not_taken_for_the_newest_release(here, module):
    assert module_warnings(cells_of(here, f"module load {module}\n")[0])


def test_a_job_for_csh_has_its_layout_and_variables(here):
    assert (
        variables_of(here, "#!/bin/csh\n#SBATCH -n 3\nset N = 1\nsrun ./a")["SLURM_NTASKS"] == "3"
    )
