"""A reproducer arrives as its author would have compiled it, or the cell says what it lacks."""

import os
import re
import shutil
import subprocess

import pytest

from tests.command import MPICH, OPENMPI, PROGRAMS

pytestmark = pytest.mark.docker
needs_a_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="it makes objects with cc")
BOTH = ("--mpi", OPENMPI, "--mpi", MPICH)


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
