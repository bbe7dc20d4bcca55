"""Which files a reproducer takes along, and which it refuses."""

import json
import os
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from matrix.core.errors import UsageError
from matrix.core.model.cell import Options
from matrix.core.model.digest import digest
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report
from matrix.inputs.gathering.compiler import in_compile_order, with_paths
from matrix.inputs.reproducers import Request, load_reproducer
from matrix.lab.left_behind import explain_missing_file
from matrix.lab.slurm import read_cells, write_cells
from matrix.results.folder import writing
from matrix.results.sources import store_source, stored_reproducer
from tests.builders import a_cell

ELF = "\x7fELF\0"
DESCRIBED = {"bug/main.c": "", "bug/repro.toml": 'source = "main.c"\nfiles = "src"'}


def lay_out(files):
    """Write files in the current folder. A Path in place of the text makes a link."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            Path(name).symlink_to(content)
        else:
            Path(name).write_text(content)


@pytest.fixture
def load(here):
    def loaded(name, files, cflags=""):
        lay_out(files)
        return load_reproducer(
            str(here / name), Request(asking=[Options(cflags=tuple(cflags.split()))])
        )

    return loaded


@pytest.mark.parametrize(
    ("text", "cflags", "taken"),
    [
        ('\ufeff  #  include "a.h"\r\n', "", "a"),
        ('#inc\\\nlude /* x */ "a.h"', "", "a"),
        ('/*\n#include "a.h"\n*/\n// \\\n#include "b.h"', "", ""),
        ('char *s = "/*";\n#include "a.h"\nint b;', "", "a"),
        ('#ifdef OPEN_MPI\n#include "a.h"\n#else\n#include "b.h"\n#endif', "", "ab"),
        ('#define H "a.h"\n#include H', "", "a"),
        ("#include H", '-DH="b.h"', "b"),
        ("#define S(x) #x\n#define H(x) S(x.h)\n#define N a\n#include H(N)", "", "a"),
        ("#define A A A B\n#define B A A\n#include A", "", ""),
        ("#include <a.h>", "-I .", "a"),
        ("#include <a.h>", "-isystem.", "a"),
        ("", "-include b.h", "b"),
    ],
)
def test_a_header_is_taken_if_the_source_names_it(load, text, cflags, taken):
    reproducer = load("main.c", {"main.c": text, "a.h": "", "b.h": ""}, cflags)
    assert set(reproducer.files) == {"main.c", *(f"{letter}.h" for letter in taken)}


def test_a_relative_flag_is_read_from_the_current_folder_and_then_the_sources(load):
    files = {"bug/main.c": "#include <a.h>\n#include <b.h>", "inc/a.h": "", "bug/inc/b.h": ""}
    reproducer = load("bug/main.c", files | {"bug/more.c": ""}, "-I inc more.c -I/usr/x")
    assert set(reproducer.files) == {*files, "bug/more.c"}
    flags = with_paths(["-I", "inc", "more.c", "-I/usr/x"], reproducer.flag_paths)
    assert flags == ("-I", "inc", "-Ibug/inc", "bug/more.c", "-I/usr/x")


@pytest.mark.parametrize(
    ("include", "files", "why"),
    [
        (".env", {"a/b/c/.env": ""}, "hidden"),
        ("../../.ssh/key.h", {"a/.ssh/key.h": ""}, "hidden"),
        ("../passwords.txt", {"a/b/passwords.txt": ""}, "outside"),
        ("../../../far.h", {"far.h": ""}, "outside"),
        ("x.h", {"a/b/c/x.h": Path("../y.txt"), "a/b/y.txt": ""}, "leads out"),
        ("x.h", {"a/b/c/x.h": Path(".env"), "a/b/c/.env": ""}, "hidden"),
        ("x.h", {"a/b/c/x.h": Path("x.h")}, "loop of links"),
    ],
)
def test_an_include_lifts_nothing_private(load, include, files, why):
    with pytest.raises(UsageError, match=why) as refusal:
        load("a/b/c/main.c", files | {"a/b/c/main.c": f'#include "{include}"'})
    assert include in str(refusal.value)
    doubtful = load("a/b/c/main.c", {"a/b/c/main.c": f'#ifdef X\n#include "{include}"\n#endif'})
    assert list(doubtful.files) == ["main.c"]


def test_python_takes_what_it_would_import_and_no_other_neighbour(load):
    needed = {
        "main.py": "import a, pkg.sub\ndef f():\n    from space import deep\n"
        "importlib.import_module('late')\nspawn(os.path.join(HERE, 'jobs', 'worker.py'))",
        "a.py": "",
        "late.py": "",
        "pkg/__init__.py": "__all__ = ['starred']",
        "pkg/starred.py": "",
        "pkg/sub.py": "from . import near\nfrom .far import thing",
        "pkg/near.py": "",
        "pkg/far.py": "import a\nsyntax of a later Python\nimport later",
        "later.py": "",
        "space/deep.py": "",
        "jobs/worker.py": "import tool",
        "jobs/tool.py": "",
    }
    others = {"private.py": "", "pkg/unused.py": "", "space/unused.py": ""}
    needed["a.py"] = '"""\nimport private\n"""'
    reproducer = load("main.py", needed | others)
    assert set(reproducer.files) == set(needed)
    assert reproducer.data == ("jobs/worker.py", "jobs/tool.py")


def test_swept_products_stay_behind_but_a_foreign_library_comes(load):
    products = {
        "bug/src/check.o": ELF,
        "bug/src/renamed.o": f"{ELF}check.c\0",
        "bug/src/libold.a": "!<arch>\ncheck.o/ ",
        "bug/src/tool": f"{ELF}MPI_Init\0",
        "bug/src/check.d": "src/check.o: src/check.c /opt/other/mpi.h",
        "bug/src/check.mod": "GFORTRAN module",
    }
    kept = {"bug/src/check.c": "", "bug/src/libvendor.a": "!<arch>\nvendor.o/ "}
    reproducer = load("bug", DESCRIBED | products | kept)
    assert {f"bug/{name}" for name in reproducer.files} == {*DESCRIBED, *kept}


@pytest.mark.parametrize("symbol", ["MPI_Send", "mpi_send_", "ompi_mpi_comm_world", "libmpi.so.40"])
def test_a_named_product_of_another_mpi_is_refused(load, symbol):
    with pytest.raises(UsageError, match=r"old\.o was built against an MPI"):
        load("main.c", {"main.c": "", "old.o": f"{ELF}{symbol}\0"}, "old.o")


def test_the_digest_follows_links_and_execute_bits_but_not_times(load):
    plain = load("bug", DESCRIBED | {"bug/src/a": "", "bug/src/b": ""})
    assert plain.digest == digest(dict(plain.files))
    os.utime("bug/src/a", (5, 5))
    assert load("bug", {}).digest == plain.digest
    os.chmod("bug/src/a", 0o700)
    executable = load("bug", {})
    os.remove("bug/src/b")
    linked = load("bug", {"bug/src/b": Path("a")})
    assert len({plain.digest, executable.digest, linked.digest}) == 3


@pytest.fixture
def rich(load):
    files = {"bug/src/in/.rc": "x", "bug/src/run": "#!", "bug/src/to": Path("in")}
    lay_out(files)
    os.chmod("bug/src/run", 0o755)
    toml = 'source = "main.c"\nfiles = ["src", "src/in/.rc"]\nranks = 3'
    return load("bug", DESCRIBED | {"bug/repro.toml": toml})


def test_a_stored_copy_comes_back_whole_without_being_loaded_again(here, rich):
    with writing(here / "results") as folder:
        source = store_source(rich, folder)
        stored = stored_reproducer(source, folder, pytest.fail)
        assert replace(stored, name="bug", files=rich.files) == rich
        assert dict(stored.files) == dict(rich.files) and stored.files["src/in/.rc"] == b"x"
        assert stored.files.entries["src/to"].attributes.link == "in"
        assert stored.files.entries["src/run"].is_executable


def test_a_stored_description_may_name_only_its_own_files(here, rich):
    with writing(here / "results") as folder:
        source = store_source(rich, folder)
        listing = next(folder.path.rglob("reproducer-*.json"))
        listing.write_text(json.dumps(json.loads(listing.read_text()) | {"data": ["../x"]}))
        with pytest.raises(UsageError, match="damaged"):
            stored_reproducer(source, folder, pytest.fail)


def test_attributes_reach_a_slurm_job(here, rich):
    write_cells(here / "cells.json", [replace(a_cell(), reproducer=rich)])
    assert read_cells(here / "cells.json")[0].reproducer == rich


@pytest.mark.parametrize(
    ("line", "files", "message"),
    [
        ('sources = "src/**.c"', {}, "must stand alone"),
        ('files = "a"', {"bug/a": Path("b"), "bug/b": Path("a")}, "loop of links"),
        ('files = "*"', {"bug/out": Path("..")}, "'out' is a link that lies outside"),
        (f'files = "{"x" * 5000}"', {}, "too long"),
        (f'files = "{"*/" * 3000}"', {}, "too long"),
        ('files = "a\\u0000"', {}, "cannot stand there"),
        ('require = "a{99999999999}"', {}, "not a regular expression"),
        (f'forbid = "{"(" * 5000}"', {}, "not a regular expression"),
        (f"ranks = {'9' * 5000}", {}, "too many digits"),
        (f"args = [0x{'f' * 5000}]", {}, "args[1]"),
        (f"timeout = {'9' * 400}", {}, "timeout"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_exits_2_with_its_cause(command, line, files, message):
    lay_out(files | {"bug/main.c": "", "bug/repro.toml": f'source = "main.c"\n{line}'})
    assert message in " ".join(command("list", "cells", "bug", status=2).split())


@pytest.mark.parametrize(
    "name", ["x" * 5000 + ".c", "a\0.c", "loop.c"], ids=["long", "nul", "loop"]
)
def test_an_impossible_name_exits_2(command, name):
    lay_out({"loop.c": Path("loop.c")})
    assert name[:1] in command("list", "cells", name, status=2)


def test_pipes_and_sockets_are_refused_by_name(load):
    lay_out(DESCRIBED | {"bug/src/a": ""})
    os.mkfifo("bug/src/pipe")
    with pytest.raises(UsageError, match="'src/pipe' is a socket, a pipe"):
        load("bug", {"bug/repro.toml": 'source = "main.c"\nfiles = "src/*"'})
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("bug/src/door")
        with pytest.raises(UsageError, match="'src/door' is a socket"):
            load("bug", {})


def test_fortran_sources_follow_the_modules_that_they_use():
    files = {
        "leaf.f90": b"submodule (top:middle) leaf",
        "middle.f90": b"SUBMODULE(top) middle ! use leaf",
        "fixed.f": b"      module fixed\n      use\n     & kinds\n",
        "top.f90": b"module top; use, non_intrinsic :: &\n & fixed\nmodule procedure x",
        "kinds.f90": b"module kinds\r\ninclude 'uses.inc'\r\n",
        "uses.inc": b"use base",
        "base.f90": b"module base",
    }
    order = in_compile_order([name for name in files if name != "uses.inc"], files)
    assert order == ["base.f90", "kinds.f90", "fixed.f", "top.f90", "middle.f90", "leaf.f90"]


@pytest.mark.parametrize(
    ("cause", "name", "reason"),
    [
        (Cause.MISSING_MODULE, "pkg.late", "pkg/late.py is needed"),
        (Cause.MISSING_MODULE, "scipy", None),
        (Cause.MISSING_PROGRAM, "./worker", "worker is needed"),
        (Cause.MISSING_PROGRAM, "/bin/sh", None),
        (Cause.MISSING_PROGRAM, "./absent", None),
    ],
)
def test_what_was_left_behind_makes_a_cell_broken(load, cause, name, reason):
    reproducer = load("main.py", {"main.py": "", "pkg/late.py": "", "worker": ""})
    report = explain_missing_file(
        Report(Diagnosis(cause, name)), replace(a_cell(), reproducer=reproducer)
    )
    assert report.verdict == ("broken" if reason else "nobuild")
    assert not reason or report.reason.startswith(reason)


@pytest.mark.parametrize("source", ["", ".", "src"])
def test_a_folder_is_not_a_source(load, source):
    with pytest.raises(UsageError, match="is a folder"):
        load("bug", {"bug/src/a.c": "", "bug/repro.toml": f'source = "{source}"'})


@pytest.mark.parametrize("text", ["(" * 1000, "\0", 'sys.path.append("\\ud800")\nimport a'])
def test_python_that_cannot_work_is_left_for_the_cell_to_refuse(load, text):
    assert list(load("main.py", {"main.py": text}).files) == ["main.py"]


@pytest.mark.parametrize(("flag", "missing"), [("-I{}/lib", "a.h"), ("-L{}/lib", "-la")])
def test_a_file_behind_an_absolute_flag_makes_a_cell_broken(here, load, flag, missing):
    files = {"bug/main.c": "", "lib/a.h": "", "lib/liba.a": ""}
    failed = Report(Diagnosis(Cause.COMPILE_ERROR, missing=(missing,)))
    cell = replace(a_cell(), reproducer=load("bug/main.c", files))
    assert explain_missing_file(failed, cell).verdict == "nobuild"
    report = explain_missing_file(
        failed, replace(cell, reproducer=load("bug/main.c", {}, flag.format(here)))
    )
    assert report.verdict == "broken"
    assert report.reason.endswith("use a relative one")
