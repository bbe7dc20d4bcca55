"""A reproducer arrives as its author would have run it, or the cell says what it lacks."""

import os
import re
import shutil
import subprocess

import pytest

from tests.command import MPICH, OPENMPI, PROGRAMS

pytestmark = pytest.mark.docker
needs_a_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="it makes objects with cc")
BOTH = ("--mpi", OPENMPI, "--mpi", MPICH)
LEAVES_FILES = r"""
#include <mpi.h>
#include <stdio.h>
#include <string.h>
int main(int argc, char **argv) {
    int rank;
    char name[32];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    sprintf(name, "rank-%d.dat", rank);
    FILE *file = fopen(name, "w");
    fprintf(file, "from %d", rank);
    fclose(file);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1 && !strcmp(argv[1], "crash"))
        *(volatile int *)0 = 0;
    if (!strcmp(argv[1], "hang"))
        MPI_Recv(name, 1, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
"""
READS_A_NUMBER = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    int rank, number = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0 && scanf("%d", &number) == 1) {
        printf("WRONG: read %d with %s\n", number, getenv("FLAG"));
        fclose(fopen("out.dat", "w"));
    }
    MPI_Finalize();
    return number != 0;
}
"""


@pytest.fixture
def programs(command):
    return shutil.copytree(PROGRAMS / "whole", command.folder / "whole")


def compile_here(source, output, *flags):
    subprocess.run(["cc", *flags, "-xc", "-", "-o", output], input=source, text=True, check=True)


def outcomes(command, key="verdict"):
    """Return each reproducer's value, on which both families must agree."""
    found = {}
    for cell in command.cells():
        of_any_rank = re.sub(r"^rank \d+", "a rank", cell[key])  # either may fail first
        found.setdefault(cell["repro"], []).append(of_any_rank)
    assert all(len(both) == 2 and both[0] == both[1] for both in found.values()), found
    return {name: both[0] for name, both in found.items()}


def test_what_a_program_needs_comes_along(command, programs):
    crlf = shutil.copytree(programs / "build-script", programs / "crlf") / "build.sh"
    crlf.write_bytes(crlf.read_bytes().replace(b"\n", b"\r\n"))
    (programs / "links/input/latest").symlink_to("first")
    (programs / "links/input/.hidden").touch()
    os.utime(programs / "links/input/tool.sh", (10**9, 10**9))
    names = ["build-script", "crlf", "links", "fortran-modules", "by-family/by-family.c"]
    names += ["inc-flag/inc-flag.c", "inc-up/test/inc-up.c"]
    names += ["py-pkg/py-pkg.py", "py-up/test/py-up.py"]
    command("run", *(programs / name for name in names), *BOTH, "--cflags=-Iinclude")
    assert list(outcomes(command).values()) == ["pass"] * len(names)

    shutil.rmtree(programs)
    for name in ("links", "inc-up"):
        assert "verdict: pass" in command("shell", f"{name}/{MPICH}", typed="run-cell")


@needs_a_compiler
def test_a_stale_product_is_built_again_whatever_its_time(command, programs):
    swept = programs / "stale-object"
    named = shutil.copytree(swept, programs / "named")
    (named / "repro.toml").write_text(
        'source = "src/main.c"\nbuild = "make"\nfiles = ["Makefile", "src/check.c", "src/check.o"]'
    )
    for folder in (swept, named):
        compile_here("int check(void) { return 0; }", folder / "src/check.o", "-c")
    command("run", swept, named, *BOTH, status=1)
    assert outcomes(command) == {"stale-object": "wrong", "named": "wrong"}


@needs_a_compiler
def test_sources_and_libraries_in_flags_come_along(command, programs):
    (command.folder / "lib").mkdir()
    library = command.folder / "lib/libvendor.so"
    compile_here("int vendor(void) { return 7; }", library, "-shared", "-fPIC")
    command("run", programs / "linked/linked.c", *BOTH, "--cflags", "check.c -Llib -lvendor")
    assert outcomes(command) == {"linked": "pass"}


def test_a_failed_build_names_its_cause_and_whose_it_is(command, programs):
    header = programs / "inc-flag/include/status.h"
    sources = {
        "absolute.c": f'#include "{header}"\nint main(void) {{ return STATUS; }}\n',
        "nowhere.c": '#include "nowhere.h"\n',
        "says-full.c": "#error No space left on device\n",
        "undefined.c": "int absent(void);\nint main(void) { return absent(); }\n",
        "twice.c": "int _start;\nint main(void) { return 0; }\n",
    }
    for name, text in sources.items():
        (programs / name).write_text(text)
    (programs / "stale-object/repro.toml").write_text(
        'source = "src/main.c"\nbuild = "make"\nfiles = "Makefile"'
    )
    names = [*sources, "stale-object", "fortran-modules/main.f90"]
    shutil.copy(programs / "fortran-modules/src/grid.f90", programs / "fortran-modules")
    flags = "--cflags=-fdiagnostics-color=always"
    command("run", *(programs / name for name in names), *BOTH, flags, status=3)
    verdicts, reasons = outcomes(command), outcomes(command, "reason")
    broken = {name for name, verdict in verdicts.items() if verdict == "broken"}
    assert broken == {"absolute", "main"}
    assert set(verdicts.values()) == {"broken", "nobuild", "wrong"}
    assert "inc-flag/include/status.h is needed" in reasons["absolute"]
    assert verdicts["stale-object"] == "wrong"  # the Makefile names its other source
    assert "grid.f90 is needed, but it is not compiled; name it in `sources`" in reasons["main"]
    assert reasons["nowhere"] == "nowhere.c:1:10: fatal error: nowhere.h: No such file or directory"
    assert reasons["undefined"] == "undefined reference to `absent'"
    assert reasons["twice"] == "multiple definition of `_start'"


@pytest.mark.parametrize("env", ["single", pytest.param("nfs3", marks=pytest.mark.slow)])
def test_several_sources_and_data_files(command, env):
    command("run", PROGRAMS / "several", "--mpi", MPICH, "--env", env)
    assert [cell["verdict"] for cell in command.cells()] == ["pass"]


def test_a_build_command_must_make_the_program(command):
    for output in ("program", "other"):
        folder = shutil.copytree(PROGRAMS / "several", command.folder / output)
        (folder / "repro.toml").write_text(
            'source = "main.cpp"\nfiles = ["Makefile", "lib"]\n'
            'data = "input/*.txt"\nbuild = "make"\n'
        )
        rule = f"$(MPICXX) $(CXXFLAGS) $^ -o {output} $(LDFLAGS)"
        (folder / "Makefile").write_text(f"all: main.cpp lib/number.o\n\t{rule}\n")
    command("run", "./program", "./other", "--mpi", MPICH, "--cflags=-Ilib", status=1)
    assert command.verdicts(lambda cell: cell["repro"]) == {"program": "pass", "other": "nobuild"}


@pytest.mark.slow
def test_parallel_hdf5_runs_on_both_families(command):
    command("run", "hdf5-columns", "--env=single,nfs3")
    assert [cell["verdict"] for cell in command.cells()] == ["pass"] * 4


def test_piped_input_and_launcher_flags_reach_an_attachment_and_its_shell(command):
    (command.folder / "bug.c.txt").write_text(READS_A_NUMBER)
    options = ["--stdin=-", "--launcher-args=-x FLAG=this", "--keep=out.dat"]
    command("run", "bug.c.txt", "--mpi", MPICH, *options, typed="42\n", status=1)
    (cell,) = command.cells()
    assert cell["reason"].endswith("read 42 with this")
    assert "FLAG" in cell["provenance"]["command"]
    assert cell["provenance"]["command"].endswith(" < piped.stdin")
    said = command("shell", "bug", typed="run-cell; ls kept-*")
    assert "read 42 with this" in said and "\nout.dat\n" in said


@pytest.mark.parametrize(
    ("environment", "verdict"),
    [
        ("single", "crash"),
        ("single", "hang"),
        pytest.param("nfs3", "crash", marks=pytest.mark.slow),
    ],
)
def test_files_are_kept_after_a_failure(command, environment, verdict):
    (command.folder / "bug.c").write_text(LEAVES_FILES)
    words = ["run", "bug.c", "--mpi", MPICH, "--env", environment, "--keep=*.dat", "--keep=*.h5"]
    command(*words, f"--timeout={3 if verdict == 'hang' else 60}", "--", verdict, status=1)
    (cell,) = command.cells()
    kept = [(command.folder / "results" / name).read_text() for name in cell["runs"][0]["kept"]]
    assert (cell["verdict"], kept) == (verdict, ["from 0", "from 1"])
    assert any("'*.h5'" in warning for warning in cell["warnings"])
