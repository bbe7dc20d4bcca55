"""What a script from a cluster finds in a cell, and what build systems find. One grid a table."""

import re
import shutil

import pytest

from tests.command import MPICH, OPENMPI, PROGRAMS

pytestmark = pytest.mark.docker
COMPILE, LAUNCH = "mpicc main.c -o app\n", "mpirun -n 2 ./app ok\n"
CRASH = r"crash: rank 1 .* at main\.c:\d+"  # only a watched launch of two ranks tells this
SETUP = """set -eu
. /etc/profile
. /etc/profile.d/modules.sh
. $MODULESHOME/init/bash
. /opt/intel/oneapi/setvars.sh
. ~/spack/share/spack/setup-env.sh
. ~/.bashrc
module --force purge
module load gcc/12 fftw
module list 2>&1 | grep fftw
ml cmake
eval "$(/usr/bin/modulecmd sh load cuda)"
eval "$(spack load --sh zlib)"
spack env activate work
eval "$(conda shell.bash hook)"
. "$(conda info --base)/etc/profile.d/conda.sh"
conda activate work
. activate work
. venv/bin/activate
ulimit -s unlimited
ulimit -l unlimited
ulimit -n 999999999
sudo apt-get update
sudo apt install -y libopenmpi-dev
sudo ldconfig
test "$(scontrol show hostnames 'a[08-10,12],b' | xargs)" = "a08 a09 a10 a12 b"
mpicc main.c -o app
conda run -n work $I_MPI_ROOT/bin64/mpiexec -n 2 ./app ok
deactivate
module unload fftw
"""
FORTRAN = """program main
  use mpi
  !$ use omp_lib
  call MPI_Init(i)
  if (kind(1.0) /= 8 .or. omp_get_max_threads() < 1) error stop
  call MPI_Finalize(i)
end
"""
ALL_BUILDS = [
    OPENMPI,
    MPICH,
    "openmpi-4.1.4-debian12",
    "mpich-4.0.2-debian12",
    "mvapich-4.1",
    "intelmpi-2021.18.1-pypi",
]


@pytest.fixture
def check(command, here):
    """Takes a table from names to a script and a pattern for its verdict and reason."""

    def run(table, *options, status):
        shutil.copy(PROGRAMS / "mishaps/main.c", here)
        for name, (script, _) in table.items():
            (here / f"{name}.sh").write_text(script)
        scripts = [f"{name}.sh" for name in table]
        command("run", *scripts, *options, "--command-timeout=120", status=status)
        cells = {cell["repro"]: cell for cell in command.cells()}
        said = {name: f"{cell['verdict']}: {cell['reason']}" for name, cell in cells.items()}
        assert {n: said[n] for n in table if not re.match(table[n][1], said[n])} == {}
        return cells

    return run


def test_setting_up_a_cluster_does_no_harm_and_hides_nothing(check):
    lacking = "echo '#include <fftw3.h>' > f.c; mpicc -c f.c\n"
    table = {
        "bash": (SETUP, "pass"),
        "dash": (f"#!/bin/sh\n{SETUP}", "pass"),
        "login": (
            f"bash -lec 'module load x; python -c \"import mpi4py\"; {COMPILE}{LAUNCH}'",
            "pass",
        ),
        "sudo": (f"{COMPILE}sudo -EHu me A=crash sh -c 'mpirun -n 2 ./app $A'", CRASH),
        "root": (f"{COMPILE}{LAUNCH}sudo chown 0 app", "broken: .*`sudo chown 0 .*no root"),
        "kernel": (f"{COMPILE}sudo sysctl -w a.b=1\n{LAUNCH}", "broken: `sudo sysctl"),
        "own-fault": (f"{COMPILE}{LAUNCH}sudo false", "wrong"),
        "apt": (
            f"sudo apt install make libfftw3-dev\n{lacking}",
            "broken: .* give --apt libfftw3-dev$",
        ),
        "module": (f"module load gcc fftw\n{lacking}", "broken: .*`module load gcc fftw`"),
        "no-excuse": (f"module load gcc\n{lacking}", "nobuild"),
        "own-file": (
            f"set -e; . ./env/vars.sh; {COMPILE}{LAUNCH}",
            r"nobuild: .*vars\.sh: No such",
        ),
    }
    check(table, "--mpi", MPICH, status=3)


def test_a_larger_stack_reaches_the_other_node(check):
    ask = "mpirun -n 2 sh -c 'test $(ulimit -s) = unlimited'"
    table = {"stack": (f"ulimit -s unlimited; {ask}; {COMPILE}{LAUNCH}", "pass")}
    check(table, "--mpi", MPICH, "--env=two-node", status=0)


@pytest.mark.parametrize("build", [OPENMPI, pytest.param(MPICH, marks=pytest.mark.slow)])
def test_any_path_or_name_leads_to_the_cells_wrappers_and_launcher(check, here, build):
    (here / "main.f90").write_text(FORTRAN)
    crash = "-n 2 ./app crash"
    recipe = f"a:\\n\\t/usr/local/mpich/bin/mpicc main.c -o app\\n\\t/opt/x/bin/mpirun {crash}"
    spawn = f"import subprocess; subprocess.run('/usr/bin/mpiexec {crash}'.split())"
    own = "mkdir bin; echo 'exec /usr/bin/mpirun -n 2 $1 crash' > bin/mpirun; chmod +x bin/mpirun"
    table = {
        "real": (f"/opt/mpi/bin/mpicc main.c -o app; /opt/mpi/bin/mpiexec {crash}", CRASH),
        "tested": (f"{COMPILE}m=$HOME/ompi/bin/mpiexec; [ -x $m ] && timeout 60 $m {crash}", CRASH),
        "path": (f"PATH=/opt/mpi/bin:/usr/bin; {COMPILE}env mpirun {crash}", CRASH),
        "preload": (f"{COMPILE}LD_PRELOAD=libm.so.6 sh -c '/opt/mpi/bin/mpirun {crash}'", CRASH),
        "make": (f"printf '{recipe}' | make -f - main.c a", CRASH),
        "python": (f'{COMPILE}python -c "{spawn}"', CRASH),
        "own": (f"{COMPILE}{own}; $PWD/bin/mpirun ./app", CRASH),
        "debian": (f"mpicc.mpich main.c -o app; mpirun.openmpi {crash}", CRASH),
        "intel": (
            f"mpiifort -r8 -qopenmp -xHost -fp-model precise main.f90 -o app; {LAUNCH}",
            "pass",
        ),
        "intel-only": ("mpiicc -qmkl main.c", "broken: .*`mpiicc` runs GCC .* -qmkl"),
        "cray": (f"cc main.c -o app; mpirun {crash}", CRASH),
        "no-cray": (f"{COMPILE}cc main.c -o app && {LAUNCH}", r"nobuild: .*mpi\.h"),
    }
    cells = check(table, "--mpi", build, status=3)
    assert "Intel's -xHost, -fp-model precise had no effect" in cells["intel"]["warnings"][0]


@pytest.mark.parametrize(
    "builds", [ALL_BUILDS[:2], pytest.param(ALL_BUILDS[2:], marks=pytest.mark.slow)]
)
def test_each_way_to_ask_for_the_flags_builds_a_program_that_runs(command, here, builds):
    shutil.copy(PROGRAMS / "mishaps/main.c", here)
    (here / "ask.sh").write_text(f"""set -ex
built() {{ "$@" -o app; {LAUNCH} rm app; }}
for question in -show -compile-info -link-info; do
    built gcc main.c $(mpicc $question | cut -d' ' -f2- | xargs)
done
built gcc $(mpicc --showme:compile) main.c $(mpicc --showme:link)
built gcc main.c $(mpicc -show | xargs -n1 | grep -E '^-[ILl]')  # as cargo does
built gcc main.c -I$MPI_HOME/include -L$MPI_HOME/lib -lmpi
if mpicc --showme:version; then ompi_info --version; else ! command -v ompi_info; fi
""")
    command("run", "ask.sh", *(f"--mpi={build}" for build in builds))
    assert [len(cell["runs"][0]["launches"]) for cell in command.cells()] == [6] * len(builds)


@pytest.mark.slow
def test_build_systems_find_the_mpi_of_every_family(command, here):
    shutil.copy(PROGRAMS / "mishaps/main.c", here)
    (here / "f.f90").write_text("use mpi\ncall MPI_Init(i)\ncall MPI_Finalize(i)\nend\n")
    (here / "x.cpp").write_text("#include <mpi.h>\nint main() { MPI_Init(0, 0); MPI_Finalize(); }")
    (here / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.16)
project(p C CXX Fortran)
if(CMAKE_CXX_COMPILER MATCHES "/CC$" OR CMAKE_Fortran_COMPILER MATCHES "/ftn$")
  message(FATAL_ERROR "this is no Cray")
endif()
find_package(MPI REQUIRED)
add_executable(c main.c)
add_executable(x x.cpp)
add_executable(f f.f90)
target_link_libraries(c MPI::MPI_C)
target_link_libraries(x MPI::MPI_CXX)
target_link_libraries(f MPI::MPI_Fortran)
""")
    (here / "meson.build").write_text("""project('p', 'c', 'cpp', 'fortran')
foreach each : [['c', 'main.c', 'c'], ['x', 'x.cpp', 'cpp'], ['f', 'f.f90', 'fortran']]
  executable(each[0], each[1], dependencies: dependency('mpi', language: each[2]))
endforeach
""")
    (here / "configure.ac").write_text("""AC_INIT([p], [1])
AC_PROG_CC
PKG_CHECK_MODULES([MPI], [mpi >= 3])
AC_CHECK_PROGS([MPICC], [mpicc])
CC=$MPICC
AC_CHECK_FUNC([MPI_Init], [], [AC_MSG_ERROR([no MPI])])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
""")
    (here / "Makefile.in").write_text("c:\n\tgcc @MPI_CFLAGS@ main.c @MPI_LIBS@ -o c\n")
    suite = """set -e
cmake -B cmake; cmake --build cmake
PKG_CONFIG=false meson setup meson; ninja -C meson
autoreconf -i; ./configure; make
mkdir pc; g++ x.cpp $(pkg-config --cflags --libs mpi-cxx) -o pc/x
gfortran f.f90 $(pkg-config --cflags --libs mpi-fort) -o pc/f
for program in {cmake,meson}/{c,x,f} c pc/{x,f}; do mpirun -n 2 ./$program ok; done"""
    tools = [f"--apt={name}" for name in ("cmake", "meson", "automake", "pkg-config")]
    command("run", ".", "--command", suite, *tools, *(f"--mpi={build}" for build in ALL_BUILDS))
    assert [len(cell["runs"][0]["launches"]) for cell in command.cells()] == [9] * len(ALL_BUILDS)
