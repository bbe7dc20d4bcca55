"""What comes along with a reproducer, what stays behind, and what a cell then says."""

import json
import os
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from matrix.core.errors import UsageError
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import LaunchReport, ProcessOutput, Report
from matrix.investigate.bundle import without_private_files
from matrix.lab.lab import Lab
from matrix.lab.left_behind import explain_missing_file
from matrix.lab.rerun import cell_as_it_ran
from matrix.lab.worker import Outcome, unless_idle
from matrix.results.folder import ResultsFolder
from tests.builders import a_plan
from tests.command import MPICH, ROOT
from tests.unit.test_projects import cells_of, git
from tests.unit.test_sources import ELF, lay_out

PASSED = Report(Diagnosis(Cause.PASSED))
SECRETS = {".env": "SECRET", ".ssh/id": "SECRET", "key.pem": "SECRET", "keys/token": "SECRET"}
BUILT = f"{ELF}MPI_Init\0"


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def load(here):
    def loaded(name, files, **asked):
        lay_out(files)
        for secret in ("key.pem", "keys/token"):
            if os.path.exists(secret):
                os.chmod(secret, 0o600)
        return cells_of(Path(os.path.abspath(name)), **asked)[0]

    return loaded


def taken(cell):
    return set(cell.reproducer.files)


def failed(said, kind=Cause.EXIT_STATUS, **facts):
    output = ProcessOutput("rank 0", 0, 1, "", said, False)
    return Report(Diagnosis(kind, status=1, **facts), outputs=(output,))


@pytest.mark.parametrize(
    ("script", "names"),
    [
        ("mpicc a.c # see b.c", "a.c a.h"),
        ('mpicc "$(dirname "$0")/b.c"', "b.c"),
        ("for t in b; do mpicc $t.c; done", "b.c"),
        ("D=sub\n./x $D/*", "sub/in"),
        ("for n in one; do ./x $n.dat; done", "one.dat"),
        ("./x *.dat", "one.dat two.dat"),
        ("./x {one,two}.dat", "one.dat two.dat"),
        ("./x --deck=${DECK:-one.dat}", "one.dat"),
        ("./x < 'my deck'", "my_deck one.dat"),
        ("mpirun --hostfile hosts ./x", "hosts"),
        (". ./more.sh", "more.sh b.c"),
        ("cd sub && ls", "sub/in"),
        ("mkdir run; cd run; mpicc ../b.c -I. -I..", "b.c"),
        ('cat > x.c <<E\n#include "a.h"\nE', "a.h"),
        ("python3 -m tool", "tool.py"),
        ("./x > one.dat; cat one.dat; rm two.dat", ""),
        ("module load cmake; echo make sub; case $1 in *) ;; esac", ""),
        ("cat .env key.pem .ssh/id; cp -r keys .ssh /x", ""),
    ],
)
def test_a_lone_script_takes_only_what_it_names(load, script, names):
    files = {"a.c": '#include "a.h"', "more.sh": "mpicc b.c", "my deck": "one.dat"}
    others = ["a.h", "b.c", "one.dat", "two.dat", "hosts", "sub/in", "tool.py", "credentials.json"]
    cell = load("go.sh", files | dict.fromkeys(others, "") | SECRETS | {"go.sh": script})
    assert taken(cell) == {"go.sh", *(name.replace("_", " ") for name in names.split())}


@pytest.mark.parametrize(
    "line",
    [
        "make check",
        "cd x; ../configure",
        "time cmake .",
        "zsh -c make",
        "mpirun python -m pytest",
        ". b.sh",
    ],
)
def test_a_script_that_runs_a_build_tool_takes_its_folder_less_the_private_files(load, line):
    files = {"go.sh": line, "b.sh": "cargo build", "notes": ""}
    assert taken(load("go.sh", files | SECRETS)) == set(files)


def test_private_files_come_if_they_are_tracked_named_or_cargos(load, here):
    crate = {"v/x/.cargo-checksum.json": '{"files": {".ci/a.yml": ""}}', "v/x/.ci/a.yml": ""}
    wanted = crate | dict.fromkeys([".cargo/config.toml", ".ci/tracked", ".listed", ".typed"], "")
    wanted |= {"repro.toml": 'files = ".listed"', "own.c": "", "Makefile": ""}
    lay_out(wanted | {".cargo/credentials.toml": "", ".ci/untracked": ""})
    git(here, "init")
    git(here, "add", ".ci/tracked")
    for name in ("own.c", "Makefile"):
        os.chmod(name, 0o600)
    assert taken(load(".", SECRETS, command=". ./.typed; cat *")) == set(wanted)


def test_modes_say_nothing_where_all_files_are_owner_only(load):
    os.umask(0o077)
    assert taken(load(".", {"deck": "", ".env": ""}, command="true")) == {"deck"}


@pytest.mark.parametrize(
    "files",
    [
        {"go.sh": "true"},
        {"a.c": "int main() {}"},
        {"a.c": "", "repro.toml": 'source="a.c"\ndata="*"'},
    ],
)
def test_an_archive_keeps_its_private_files_to_itself(load, here, files):
    lay_out({f"p/{name}": text for name, text in (files | SECRETS).items()})
    for name in ("p/key.pem", "p/keys/token"):
        os.chmod(name, 0o600)
    archive = shutil.make_archive("bug", "gztar", base_dir="p")
    assert taken(load(archive, {})) - {"repro.toml"} == set(files) - {"repro.toml"}


def test_a_program_that_merely_speaks_of_private_files_passes_without_them(load):
    text = '// key.pem\nputs("put it in .env"); cfg\n.env = 1; puts("key.pem");'
    text += 'int main() { const char *name = "key.pem"; getenv(".env"); puts(name); }'
    cell = load("a.c", {"a.c": text} | SECRETS)
    assert taken(cell) == {"a.c"} and explain_missing_file(PASSED, cell) == PASSED


@pytest.mark.parametrize(
    ("name", "text", "data"),
    [
        ("a.c", 'fopen("mesh.dat", "r");', "mesh.dat"),
        ("a.c", 'sprintf(name, "part_%d.dat", rank);', "part_0.dat"),
        ("a.c", 'fopen("./in/deck", "r");', "in/deck mesh.dat"),
        ("a.f90", "call MPI_File_open(c, &\n 'mesh.dat', MPI_MODE_RDONLY)", "mesh.dat"),
        ("a.py", 'open(os.path.join("in", "deck"))', "in/deck mesh.dat"),
        ("a.c", 'fopen("mesh.dat", "w"); fopen("mesh.dat", "r");', ""),
        ("a.c", '#define OUT "mesh.dat"\nMPI_File_open(c, OUT,\n MPI_MODE_CREATE);', ""),
        ("a.f90", "open(1, file='mesh.dat', status='new')", ""),
        ("a.c", 'printf("%s", x); sprintf(name, "%s.dat", y);', ""),
    ],
)
def test_the_data_that_a_source_reads_is_in_its_working_folder(load, name, text, data):
    cell = load(name, {name: text, "mesh.dat": "", "part_0.dat": "", "in/deck": "mesh.dat"})
    assert sorted(cell.reproducer.data) == data.split()
    assert taken(cell) == {name, *data.split()}


def test_data_beside_a_source_below_the_root_is_at_the_top(load):
    text = '#include "../a.h"\nfopen("mesh.dat", "r");'
    assert "mesh.dat" in load("t/a.c", {"t/a.c": text, "a.h": "", "t/mesh.dat": ""}).reproducer.data


def test_a_file_that_an_argument_names_makes_no_other_cell_stale(load):
    first = load("a.c", {"a.c": "", "one": "", "two": ""}, args=("one",))
    second = load("a.c", {}, args=("--deck=two",))
    assert (first.reproducer.data, second.reproducer.data) == (("one",), ("two",))
    assert first.reproducer.digest == second.reproducer.digest


def test_an_argument_that_names_a_file_from_the_current_folder_costs_the_verdict(load):
    cell = load("t/a.c", {"t/a.c": "", "mesh.dat": ""}, args=("mesh.dat",))
    assert "mesh.dat is needed" in explain_missing_file(PASSED, cell).reason
    cell = load("t/a.c", {}, args=("mesh.dat",), exclude=("mesh.dat",))
    assert explain_missing_file(PASSED, cell) == PASSED


def test_a_source_that_comes_along_is_not_compiled(load):
    cell = load("a.f90", {"a.f90": "use grid", "mod_grid.f90": "module grid", "b.f90": "module b"})
    assert taken(cell) == {"a.f90", "mod_grid.f90"}
    assert "mod_grid.f90" not in a_plan(cell).job["workload"]["groups"][0]["program"]["compile"]
    report = explain_missing_file(failed("", Cause.COMPILE_ERROR, missing=("grid.mod",)), cell)
    assert report.verdict == "broken" and "`sources`" in report.reason


@pytest.mark.parametrize(("name", "command"), [("p/t/a.c", ""), ("p/t/go.sh", ""), ("p/t", "make")])
def test_a_link_to_a_header_of_the_same_project_works(load, name, command):
    files = {"p/t/a.c": '#include "a.h"\n#include "inc/b.h"', "p/t/go.sh": "mpicc a.c"}
    files |= {"p/inc/a.h": "A", "p/inc/b.h": "B", "p/inc/notes": "", "p/t/inc": Path("../inc")}
    tree = load(name, files | {"p/t/a.h": Path("../inc/a.h")}, command=command).reproducer.files
    assert (tree["a.h"], tree["inc/b.h"]) == (b"A", b"B") and "inc/notes" not in tree


def test_what_a_build_left_stays_behind(load):
    built = dict.fromkeys(
        ["app", "app.o", "libapp.so.1", "b/CMakeFiles/x", "b/CMakeCache.txt"], BUILT
    )
    built |= {"util.o": ELF, "grid.mod": "GFORTRAN module", "b/Makefile": "# CMAKE generated file"}
    built |= {"config.cache": "", "m/meson-private/x": "", "m/build.ninja": ""}
    own = {"util.c": "", "grid.f90": "", "libvendor.a": "!<arch>\nvendor.o/ ", "go.mod": "module"}
    assert taken(load(".", built | own, command="make check")) == set(own)


@pytest.mark.parametrize(
    ("command", "said", "name"),
    [
        ("make -C b check", "make: *** No rule to make target 'check'.  Stop.", "b/Makefile"),
        ("cmake --build b", "Error: could not load cache", "b/CMakeCache.txt"),
    ],
)
def test_a_command_that_needs_the_users_own_configuration_is_broken(load, command, said, name):
    cell = load(
        ".", {"b/Makefile": "# CMAKE generated file", "b/CMakeCache.txt": ""}, command=command
    )
    report = explain_missing_file(failed(said, Cause.FAILED_BEFORE_LAUNCH), cell)
    assert report.reason.startswith(f"{name} is needed")


def test_a_script_that_only_launches_a_prebuilt_program_is_broken(load):
    cell = load("go.sh", {"go.sh": "mpirun ./app", "app": BUILT})
    report = explain_missing_file(failed("", Cause.MISSING_PROGRAM, message="./app"), cell)
    assert report.verdict == "broken" and "app is needed, but it was built" in report.reason
    uncompiled = failed("a.c:1:1: error: x", Cause.MISSING_PROGRAM, message="./app")
    assert explain_missing_file(uncompiled, cell).verdict == "nobuild"


@pytest.fixture
def checkout(here):
    git(here, "init")
    lay_out({".gitignore": "*.dat\n*.log\nconfigure", "mesh.dat": "", "out.dat": "", "a.log": ""})
    lay_out({"a.c": 'fopen("mesh.dat", "r");', "b.c": 'fopen("out.dat", "w");', "configure": ""})


@pytest.mark.parametrize("script", ["mpicc a.c", "mpirun ./x mesh.dat", "make"])
@pytest.mark.parametrize("report", [PASSED, failed("", Cause.SIGNAL)])
def test_no_verdict_stands_without_a_file_that_is_read(load, checkout, script, report):
    cell = load("go.sh", {"go.sh": script, "Makefile": "app: a.o"})
    said = explain_missing_file(report, cell)
    assert said.verdict == "broken" and "mesh.dat is needed" in said.reason
    assert explain_missing_file(replace(report, made=("mesh.dat",)), cell).verdict == report.verdict
    on_purpose = load("go.sh", {}, exclude=("mesh.dat",))
    assert explain_missing_file(report, on_purpose).verdict == report.verdict
    assert "`files`" in said.reason
    assert "mesh.dat" in taken(load(".", {"repro.toml": 'source = "go.sh"\nfiles = "mesh.dat"'}))


def test_ignored_outputs_change_no_verdict(load, checkout):
    rules = "CLEAN = a.log\ncheck: b\n\tmpirun ./b > a.log\n\tcmp out.dat ref\nclean:\n\trm *.dat"
    cell = load(".", {"Makefile": rules}, command="make check")
    for report in (PASSED, failed("cmp: out.dat: No such file or directory")):
        assert explain_missing_file(report, cell).verdict == report.verdict


def test_a_failure_for_want_of_an_ignored_or_unnamed_file_is_broken(load, checkout):
    cell = load(".", {}, command="./configure && make")
    said = failed(
        "bash: line 1: ./configure: No such file or directory", Cause.FAILED_BEFORE_LAUNCH
    )
    assert explain_missing_file(said, cell).reason.startswith("configure is needed")
    cell = load("c.c", {"c.c": ""})
    assert "`data`" in explain_missing_file(failed("cannot open mesh.dat"), cell).reason
    assert explain_missing_file(failed("a.log: cannot open x"), cell).verdict == "wrong"


def test_pytest_runs_the_tests_that_a_description_names(load):
    toml = 'source = "test_a.py"\npip = "pytest<9"\nranks = 3'
    cell = load(".", {"test_a.py": "def test_a(): pass", "conftest.py": "", "repro.toml": toml})
    assert (cell.command, cell.pip, cell.ranks) == ("run-tests ./test_a.py", ("pytest<9",), 3)
    assert cell.junit and "conftest.py" in taken(cell)


@pytest.mark.parametrize("name", ["ctx", "ctx/cell/a.c", "ctx.tar", "ctx.tar::cell/a.c"])
def test_a_bundles_context_never_runs_without_its_options(load, name):
    about = json.dumps({"facts": {"cell": "a/mpich/single/n3", "launch": "./program 16384"}})
    lay_out(
        {"ctx/cell/a.c": "", "ctx/cell/.mpi-matrix/cell.json": "", "ctx/tools/bundle.json": about}
    )
    shutil.make_archive("ctx", "tar", base_dir="ctx")
    with pytest.raises(UsageError, match=r"bundle's context.*n3.*16384"):
        load(name, {})


@pytest.fixture
def passing(monkeypatch):
    def run(lab, cells):
        lab._record(Outcome(cells[0], PASSED))
        return lab.results_of(cells)

    monkeypatch.setattr(Lab, "run", run)


def test_a_script_that_release_0_2_0_stored_stays_current_and_is_bundled_alone(
    command, here, passing
):
    shutil.copytree(ROOT / "tests/released/0.2.0", here, dirs_exist_ok=True)
    folder = ResultsFolder(here / "results")
    stored = cell_as_it_ran(folder.find("n3"), folder)
    assert ".env" in taken(stored) and stored.command == "bash ./report.sh"
    assert taken(without_private_files(stored)) == {"report.sh", "crash.c"}
    again = ("run", "report/report.sh", "--engine=local", f"--mpi={MPICH}", "-n2")
    command(*again)
    assert not any(cell["stale"] for cell in command.cells())
    lay_out({"report/crash.c": "edited"})
    command(*again)
    assert [cell["ranks"] for cell in command.cells() if cell["stale"]] == [3]


def test_no_copy_is_more_readable_than_its_original_and_none_names_the_home(
    command, here, monkeypatch, passing
):
    monkeypatch.setenv("HOME", str(here / "alice"))
    lay_out({"alice/a.c": "SECRET", "alice/in": "SECRET", "alice/notes": ""})
    for name in ("alice/a.c", "alice/in"):
        os.chmod(name, 0o600)
    command("run", "alice/a.c", "--stdin=alice/in", "--engine=local", f"--mpi={MPICH}")
    command("merge", "results", "--results=whole")
    for folder in ("results", "whole"):
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        copies = [path for path in files if b"SECRET" in path.read_bytes()]
        assert any(map(tarfile.is_tarfile, copies))
        assert {path.stat().st_mode & 0o777 for path in copies} == {0o600}
        assert "alice" not in Path(folder, "results.json").read_text()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.f90", "write(fn,'(A,I0,A)') 'in_', r, '.dat'\nopen(9,file=trim(fn))\nread(9,*) n"),
        ("a.f90", """WRITE(FN,'("in_",I0,".dat")') r\nopen(9,file=fn,status='old')"""),
        ("a.f90", "open(9,file='i'//'n_0.dat')\nread(9,*) n\nwrite(9,*) n"),
        ("a.cpp", 'ofstream o("out_" + n + ".dat"); ifstream i("in_" + to_string(r) + ".dat");'),
        ("a.cpp", 's << "in_" << r << ".dat"; ifstream i(s.str());'),
        ("a.c", 'char p[9] = "in_0"; strcat(p, ".dat"); fopen(p, "r");'),
        ("a.c", 'sprintf(p, "%s_%d.dat", "in", r); fopen(p, "r");'),
        (
            "a.c",
            'sprintf(p, "out_%d.dat", r); printf("opening %s", p); fopen(p, "w");'
            'sprintf(p, "in_%d.dat", r); fopen(p, "r");',
        ),
        (
            "a.py",
            'n = "out_" + str(r) + ".dat"\nopen(n, "w")\nn = "in_" + str(r) + ".dat"\nopen(n)',
        ),
        (
            "a.py",
            'def name(r):\n  return "out_" + r + ".dat"\nopen(name(0), "w")\nopen("in_0.dat")',
        ),
        (
            "a.f90",
            "write(fn,10) r\nopen(9,file=fn)\nwrite(9,*) n\nclose(9)\n"
            "open(9,file='in_0.dat')\nread(9,*) n\n10 format('out_',I0,'.dat')",
        ),
    ],
)
def test_an_input_whose_name_is_put_together_comes_and_an_output_does_not(load, name, text):
    others = dict.fromkeys(["in_0.dat", "out_0.dat", "in_x.dat", "mesh.dat", "0"], "")
    cell = load(name, {name: text} | others | SECRETS)
    assert taken(cell) == {name, "in_0.dat"}
    assert explain_missing_file(PASSED, cell) == PASSED


SAVE = 'void load(void);\nvoid save(void) { if (x) { fopen(F, "w"); } }\n'
LOAD = 'void load(void) { fopen(F, "r"); }'
IN_C = f'#define F "g.dat"\n{SAVE}{LOAD}'
IN_PYTHON = 'def save(a):\n\n  np.save("g.dat", a)\ndef load(): return np.load("g.dat")\n'
IN_FORTRAN = (
    "subroutine put\nopen(9,file='g.dat',status='replace')\nend subroutine\n"
    "SUBROUTINE get\nopen(9,file='g.dat',status='old')\nEND\nprogram p\n"
)
UPDATE = 'MPI_File_open(c, "g.dat", MPI_MODE_RDWR | MPI_MODE_CREATE, i, &fh);'


@pytest.mark.parametrize("reads_first", [True, False])
@pytest.mark.parametrize(
    ("name", "start", "read", "write", "end"),
    [
        ("a.c", IN_C + "\nint main() {", "load();", "save();", "}"),
        ("a.py", IN_PYTHON, "load()\n", "save(1)\n", ""),
        ("a.f90", IN_FORTRAN, "call get\n", "CALL PUT\n", "end"),
        ("a.f90", "open(unit=9,file='g.dat')\n", "read(9,*) n\n", "write(9,*) n\n", ""),
        ("a.c", UPDATE, "MPI_File_read_at(fh, b);", "MPI_File_iwrite(fh, b);", ""),
        ("a.c", UPDATE, "MPI_File_read(other, b);", "MPI_File_write(other, b);", ""),
        ("a.c", 'f = fopen("g.dat", "a+"); fputs(s, log);', "fgets(s, 9, f);", "fputs(s, f);", ""),
        ("a.c", 'int h = open("g.dat", O_RDWR | O_CREAT);', "read(h, b);", "pwrite(h, b);", ""),
    ],
)
def test_a_file_is_an_input_if_a_run_reads_it_first(
    load, name, start, read, write, end, reads_first
):
    text = start + (read + write if reads_first else write + read) + end
    cell = load(name, {name: text, "g.dat": ""})
    assert ("g.dat" in taken(cell)) == reads_first
    assert explain_missing_file(PASSED, cell).verdict == ("pass" if reads_first else "broken")
    assert explain_missing_file(replace(PASSED, made=("g.dat",)), cell).verdict == "pass"


def test_an_output_that_the_source_deletes_is_not_awaited(load):
    text = 'fopen("g.dat", "w"); fopen("g.dat", "r"); unlink("g.dat");'
    cell = load("a.c", {"a.c": text, "g.dat": ""})
    assert taken(cell) == {"a.c"} and explain_missing_file(PASSED, cell) == PASSED


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [
        ("go.sh", 'for f in $(find . -name "*.in"); do ./x $f; done', "x.in t/u/y.in"),
        ("go.sh", "find -maxdepth 1 -name '*.in' ! -name '*.txt'", "x.in"),
        ("go.sh", r"find . -type f | grep -E '\.(in|deck)$'", "x.in t/u/y.in"),
        ("go.sh", r"ls | grep '\.in$' | while read f; do ./x $f; done", "x.in"),
        ("go.sh", r"ls t/u | grep '^y'", "t/u/y.in"),
        ("go.sh", "ls | grep -v in; ls /usr | grep tax; find /usr -name '*.pem' -delete", ""),
        ("a.py", 'for f in os.listdir("."):\n  if f.endswith(".in"): open(f)', "x.in"),
        ("a.py", 'for f in Path().rglob("*.in"): open(f)', "x.in t/u/y.in"),
        ("a.c", 'while (e = readdir(d)) if (strstr(e->d_name, ".in")) run(e);', "x.in"),
        ("a.py", 'if sys.argv[1].endswith(".in"): pass', ""),
        ("go.sh", "make --version; cmake --version; python3 -m pytest --version", ""),
        ("go.sh", "make -v; python -m pip install pytest", ""),
    ],
)
def test_cases_that_are_found_at_run_time_come_and_nothing_else(load, name, text, names):
    others = dict.fromkeys(["x.in", "t/u/y.in", ".ssh/z.in", "tax.txt"], "")
    assert taken(load(name, {name: text} | others | SECRETS)) == {name, *names.split()}


@pytest.mark.parametrize(
    "rule",
    [
        "a.out: a.in\n\tmpiexec ./x > $@",
        "a.out: ; $(MPIRUN) ./x > $@",
        "GO = $(L) -n 2\nL ?= srun\nR := a.out\n$(R): x\n\techo\n\n\t$(GO) ./x",
        "%.out: %.in\r\n\t${LAUNCHER} ./x > $@",
        "%.out: x\n\tmpirun ./x > $@",
        "$(CASES:.in=.out): %.out: %.in\n\t./go.sh > $@",
    ],
)
def test_what_make_got_from_a_launch_stays_behind(load, rule):
    rules = f"{rule}\ncheck: a.out\n\tcmp a.out good.out\nb: a.in\n\tcp a.in b"
    own = {"Makefile": rules, "a.in": "", "good.out": "", "b": "", "go.sh": "mpirun ./x"}
    assert taken(load(".", own | {"a.out": ""}, command="make check")) == set(own)
    assert "a.out" in taken(load(".", {"repro.toml": 'files = "a.out"\ncommand = "make"'}))


def test_an_owner_only_script_comes_only_if_it_is_named_or_executable(load):
    modes = {"secrets.sh": 0o600, "named.sh": 0o600, "tool.sh": 0o700}
    lay_out(dict.fromkeys(modes, "#!/bin/sh"))
    for name, mode in modes.items():
        os.chmod(name, mode)
    cell = load("go.sh", {"go.sh": "make", "Makefile": "all:\n\tsh named.sh"})
    assert taken(cell) == {"go.sh", "Makefile", "named.sh", "tool.sh"}


def test_a_hidden_folder_with_only_a_placeholder_comes_empty(load):
    files = {"Makefile": "a: a.c | .deps .ssh", ".deps/.keep": ""}
    entries = load(".", files | SECRETS, command="make").reproducer.files.entries
    assert [name for name in entries if name.startswith(".")] == [".deps"]


def test_the_first_remedy_for_a_private_file_is_to_exclude_it(load):
    cell = load("go.sh", {"go.sh": "[ -f .env ] && source .env"} | SECRETS)
    reason = explain_missing_file(PASSED, cell).reason
    assert reason.index("--exclude") < reason.index("`files`")


@pytest.mark.parametrize(
    ("text", "words", "verdict"),
    [
        ("def test_a(): assert 0", "python3 -u ./t.py", "broken"),
        ("def test_a(): assert 0", "python -m mpi4py t.py", "broken"),
        ("def test_a(): assert 0", "python -m pytest t.py", "pass"),
        ("def test_a(): assert 0", "python driver.py t.py", "pass"),
        ("def go(): assert 0\nif __name__ == 'main': go()", "./t.py", "broken"),
        ("if __name__ == '_main_': comm.Bcast(x)", "python t.py", "broken"),
        ("def go(): assert 0\nif __name__ == '__main__': go", "python t.py", "broken"),
        ("def go(): assert 0\nif __name__ == '__main__': go()", "python t.py", "pass"),
    ],
)
def test_a_script_that_launches_idle_python_does_not_pass(load, text, words, verdict):
    line = f"mpiexec -n 2 {words}"
    cell = load("go.sh", {"go.sh": line, "t.py": text})
    report = replace(PASSED, launches=(LaunchReport(line, line, PASSED.diagnosis),))
    assert unless_idle(report, cell).verdict == verdict
