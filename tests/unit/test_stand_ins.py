"""The stand-ins for a cluster's commands, and what decides that `cc` is a Cray's."""

import os
import subprocess

import pytest

from matrix.core.paths import CONTAINERS
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.inputs.compilers import is_for_a_cray
from matrix.runner.scripts.stand_ins import StandIns
from matrix.runner.scripts.wrappers import for_gcc, part_of

LACKS_A_HEADER = "a.c:1:10: fatal error: hdf5.h: No such file or directory"


def stand_in(home, script, *words):
    command = ["sh", CONTAINERS / "tools/stand-ins" / script, *words]
    variables = {"PATH": os.environ["PATH"], "MPI_MATRIX_HOME": str(home)}
    return subprocess.run(command, env=variables, input="", capture_output=True, text=True)


@pytest.mark.parametrize(
    ("script", "makefile", "expected"),
    [
        ("module load PrgEnv-gnu; cmake .", "", True),
        ("cc a.c; srun ./a.out", "", True),
        ("make; srun ./a", "CC = cc\n#CC = mpicc", True),
        ("make CC=cc", "CC = mpicc", True),
        ("cc gen.c; make", "CC = mpicc", False),
        ("cc gen.c; mpicc a.c", "", False),
        ("make # not for PrgEnv-gnu", "ifdef CRAY\nFC = ftn\nCC = cc\nelse\nCC = mpicc", False),
        ("cc a.c $(pkg-config --libs mpi)", "", False),
        ("g++ a.cc; mail -cc me", "%.o: %.cc", False),
    ],
)
def test_cc_is_a_wrapper_only_where_the_project_counts_on_that(script, makefile, expected):
    assert is_for_a_cray(script, [makefile]) is expected


@pytest.mark.parametrize(
    "flags",
    ["", "-E", "-u me", "-ume", "-EHu me", "-ugroup -n", "--user me", "--user=me", "-i", "-n --"],
)
def test_sudo_finds_the_command_behind_its_flags(tmp_path, flags):
    assert stand_in(tmp_path, "without-root", *flags.split(), "echo", "-u", "a").stdout == "-u a\n"


def test_sudo_keeps_the_status_and_su_runs_its_command(tmp_path):
    assert stand_in(tmp_path, "without-root", "su", "-", "me", "-c", "exit 4").returncode == 4
    assert stand_in(tmp_path, "without-root", "-v").returncode == 0


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("module -q load gcc/12 cray-hdf5", "broken"),
        ("ml hdf5/1.14", "broken"),
        ("lmod bash load hdf5", "broken"),
        ("conda install -c conda-forge hdf5", "broken"),
        ("module load intel-oneapi-mpi/2021 mpi/openmpi-x86_64 python/3.11", "nobuild"),
        ("spack load openmpi@4.1.6 %gcc@12 +cuda", "nobuild"),
        ("conda create -n work python=3.11 mpi4py", "nobuild"),
        ("module unload hdf5", "nobuild"),
    ],
)
def test_a_package_that_was_asked_for_excuses_only_a_lack(tmp_path, line, verdict):
    assert stand_in(tmp_path, "packages", *line.split()).returncode == 0
    notes, failure = StandIns(tmp_path / "notes"), Diagnosis(Cause.FAILED_BEFORE_LAUNCH, status=1)
    assert notes.review(failure, LACKS_A_HEADER).verdict == verdict
    assert notes.review(failure, "a.c:3:1: error: expected ';'") == failure
    assert notes.review(Diagnosis(Cause.SIGNAL), LACKS_A_HEADER).verdict == "crash"


def test_intels_flags_become_gccs_and_gccs_stay():
    words = "-qopenmp -x c -xc++ -xCORE-AVX2 -fp-model strict -module mods -O2 a.f90"
    assert for_gcc(words.split()) == (
        ["-fopenmp", "-x", "c", "-xc++", "-J", "mods", "-O2", "a.f90"],
        ["-xCORE-AVX2", "-fp-model strict"],
    )


def test_a_linkers_words_stay_out_of_the_flags_for_compiling():
    line = ["gcc", "-I/i", "-pthread", "-L/l", "-Xlinker", "-rpath", "-Xlinker", "/l", "-lmpi"]
    assert part_of(line, "compile") == ["-I/i", "-pthread"]
    assert part_of(line, "link") == line[2:]


@pytest.mark.parametrize(
    ("typed", "status"),
    [("micromamba -n e run false", 1), ("spack build-env x -- false", 1), ("spack test run", 127)],
)
def test_a_package_manager_hides_no_command_that_it_should_run(typed, status):
    stand_in = CONTAINERS / "tools/stand-ins/packages"
    assert subprocess.run([stand_in, *typed.split()], capture_output=True).returncode == status
