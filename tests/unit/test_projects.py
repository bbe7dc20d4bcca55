"""Loading scripts and commands, and what their folder takes along."""

import codecs
import io
import os
import socket
import subprocess
import tarfile
import tempfile
import tracemalloc
from pathlib import Path

import pytest

from matrix.core import paths
from matrix.core.errors import UsageError
from matrix.core.model.cell import Grid
from matrix.inputs import limits, shell
from matrix.inputs.builds import catalogue
from matrix.inputs.expand import expand
from tests.command import HELLO, MPICH


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def cells_of(path, **asked):
    return expand([Grid(repro=(str(path),), mpi=(MPICH,), **asked)], catalogue(), {})


def project_of(path, **asked):
    return cells_of(path, command="true", **asked)[0].reproducer.files


def entries(project):
    with tarfile.open(fileobj=io.BytesIO(b"".join(project.tar()))) as archive:
        return {entry.name: entry for entry in archive}


def output_of(cell):
    """Run the cell's command in an unpacked copy, as the runner does."""
    copy = tempfile.mkdtemp(dir=paths.cache())
    subprocess.run(["tar", "-xC", copy], input=b"".join(cell.reproducer.files.tar()), check=True)
    done = subprocess.run(["bash", "-c", cell.command], cwd=copy, capture_output=True, text=True)
    assert not done.stderr
    return done.stdout


def git(folder, *words):
    identity = ["-c", "user.name=T", "-c", "user.email=t@example.org"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *words]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("report.sh", b'a=("$1"); echo "${a[0]}"\n'),
        ("REPORT.BASH", b'echo "$1"\r\n'),
        ("-mon résumé.Sh", codecs.BOM_UTF8 + b'#!/bin/sh\r\necho "$1"\r\n'),
        ("run", b'#!/usr/bin/env bash\necho "$1"\n'),
        ("run", b'#! /opt/homebrew/BIN/Bash -el\necho "$1"; shopt -q login_shell; echo no\n'),
        ("wide.sh", 'echo "$1"\r\n'.encode("utf-16")),
        ("pasted", b'$ echo "$1"\r\nan output\r\n'),
        ("site.sh", b'[me@login ~]$ : "cout << x"\nnoise\nme@pc:~/bug$ a=$1\nshell$ echo "$a"\n'),
        ("other.sh", b"#!/usr/bin/env python3\nimport sys; print(sys.argv[1])\n"),
    ],
)
def test_a_script_runs_with_its_arguments_however_it_was_saved(here, name, content):
    write(here, {name: content})
    (cell,) = cells_of(here / name, args=("a 'b' $c",))
    assert output_of(cell) == "a 'b' $c\n"


def test_spoilt_scripts_make_the_same_project_as_clean_ones(here):
    clean = {"run.sh": b"./tool\n", "tool": b"#!/bin/sh\necho ran\n"}
    write(here / "a", clean)
    (here / "a/tool").chmod(0o755)
    write(here / "b", {n: codecs.BOM_UTF8 + c.replace(b"\n", b"\r\n") for n, c in clean.items()})
    (a,), (b,) = cells_of(here / "a/run.sh"), cells_of(here / "b/run.sh")
    assert a.reproducer.digest == b.reproducer.digest
    assert output_of(b) == "ran\n"


def test_data_and_payloads_keep_every_byte(here):
    files = {"deck.in": b"1\r\n", "lib.rs": b"#![no_std]\r\n", "self.sh": b"#!/bin/sh\r\n\0\r\n"}
    write(here, files)
    assert dict(project_of(here)) == files


TRANSCRIPT = """To see it:
$ cat > words <<EOF
> one
$ two
EOF
$ for word in a b; do
>   echo $word
> done
a
b
$ echo c \\
    d
c d
$ cat words |
> tr -d '$ '
> output that it isn't safe to run
rm words
$ ls words; echo $LINENO  # it's there
words
"""


def test_a_transcript_runs_its_commands_and_not_its_output(here):
    write(here, {"report.sh": TRANSCRIPT})
    assert output_of(*cells_of(here / "report.sh")) == "a\nb\nc d\none\ntwo\nwords\n18\n"


@pytest.mark.parametrize("script", ["cat <<E\n$ kept\nE\n", "#!/bin/sh\necho '\n$ kept'\n"])
def test_a_script_that_prints_a_prompt_is_no_transcript(here, script):
    write(here, {"report.sh": script})
    assert output_of(*cells_of(here / "report.sh")).strip() == "$ kept"


def test_variants_give_a_command_arguments_variables_and_other_commands(here):
    toml = """command = "echo a | awk '{print $1}'; echo"
        junit = "./out/*.xml"
        variant.plain = { args = "1 '2  3'", vars = { A = "b" } }
        variant.own = { args = ["x"], command = 'echo "$1" last' }"""
    write(here, {"repro.toml": toml})
    plain, own = cells_of(here)
    assert (output_of(plain), output_of(own)) == ("a\n1 2  3\n", "x last\n")
    assert (plain.junit, plain.variables) == ("out/*.xml", {"A": "b"})
    assert output_of(cells_of(here, command="echo given")[1]) == "given x\n"


def test_the_source_of_a_repro_toml_may_be_a_script(here):
    write(here, {"repro.toml": 'source = "t/go.sh"\nexclude = "t"', "t/go.sh": "ls t", "t/x": ""})
    assert output_of(*cells_of(here)) == "go.sh\n"


def test_an_input_that_is_left_out_of_the_project_still_counts(here):
    write(here, {"repro.toml": 'command = "cat"\nstdin = "deck"\nexclude = "deck"', "deck": "1"})
    (before,) = cells_of(here)
    write(here, {"deck": "2"})
    assert cells_of(here)[0].reproducer.digest != before.reproducer.digest


def test_two_commands_are_two_cells_of_one_source(here):
    grids = [Grid(repro=(str(here),), mpi=(MPICH,), command=text) for text in ("echo 1", "echo 2")]
    first, second = expand(grids, catalogue(), {})
    assert first.id != second.id
    assert (output_of(first), output_of(second)) == ("1\n", "2\n")
    assert cells_of(here, command="echo 2")[0].reproducer.digest == first.reproducer.digest


@pytest.mark.parametrize(
    ("toml", "words", "said"),
    [
        (None, [HELLO, "--junit=a.xml"], "--junit is for a script"),
        (None, [".", "--junit=a.xml"], "--command"),
        (None, ["go.sh", "--command=make"], "go.sh is a file"),
        (None, ["go.sh", "--cflags=-O2"], "--cflags does nothing"),
        (None, ["go.sh", "--junit=../a.xml"], "from the project's folder"),
        (None, ["go.sh", "--exclude=../a"], "inside the folder"),
        (None, [".", "--command= "], "the command is empty"),
        (None, ["empty.sh"], "is empty"),
        (None, ["go.sh", "--results=."], "cannot be the results folder"),
        ('source = "a.c"\ncommand = "make"', ["."], "`command` and `source`"),
        ('source = "a.c"', [".", "--command=make"], "`source` and --command"),
        ('source = "a.c"\njunit = "a.xml"', ["."], "`junit` is for a script"),
        ('command = "make"\nbuild = "make"', ["."], "`build` does nothing"),
        ('command = "make"\nvariant.a.cflags = "-O"', ["."], "`cflags` does nothing"),
        ('variant.a.command = "make"\nvariant.b = {}', ["."], "source is missing"),
        ('source = "a.c"\nvariant = {a = {}, b.source = "go.sh"}', ["."], "all scripts"),
    ],
)
def test_a_bad_combination_is_refused(command, here, toml, words, said):
    write(here, {"go.sh": "true", "empty.sh": "\n", "a.c": ""})
    if toml:
        write(here, {"repro.toml": toml})
    assert said in command("run", *words, status=2)


def test_modes_times_links_and_empty_folders_come_along(here):
    write(here, {"d/data": "", "tool": ""})
    (here / "empty").mkdir()
    (here / "tool").chmod(0o750)
    os.utime(here / "d/data", (1, 1000.5))
    for name, target in {"to": "d", "d/absolute": here / "tool", "made-later": "out"}.items():
        (here / name).symlink_to(target)
    found = entries(project_of(here))
    assert (found["tool"].mode, found["d/data"].mtime) == (0o750, 1000.5)
    assert found["empty"].isdir()
    links = {name: entry.linkname for name, entry in found.items() if entry.issym()}
    assert links == {"to": "d", "d/absolute": "../tool", "made-later": "out"}


def test_contents_and_execute_bits_change_the_digest_and_times_do_not(here):
    write(here, {"a": "1"})
    first = project_of(here).digest
    os.utime(here / "a", (1, 1))
    (here / "a").chmod(0o664)
    assert project_of(here).digest == first
    (here / "a").chmod(0o755)
    second = project_of(here).digest
    write(here, {"a": "2"})
    assert len({first, second, project_of(here).digest}) == 3


def test_sockets_pipes_and_outward_links_stay_behind_with_a_warning(here):
    write(here, {"p/a": "", "secret": ""})
    (here / "p/out").symlink_to("../secret")
    os.mkfifo(here / "p/pipe")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("p/socket")
        project = project_of(here / "p")
    assert list(entries(project)) == ["a"]
    assert [each.rpartition(": ")[2] for each in project.warnings] == ["out", "pipe, socket"]


def test_what_git_ignores_stays_behind_also_in_submodules(here):
    write(here / "lib", {".gitignore": "*.a", "lib.c": ""})
    for words in (["init"], ["add", "."], ["commit", "-m", "A"]):
        git(here / "lib", *words)
    top = here / "top"
    write(top, {".gitignore": "*.o\nbuild/\ngo.sh", "kept.o": "", "a.o": "", "go.sh": "make"})
    write(
        top, {"build/deep/x": "", "build/a.o": "", "new/n.c": "", "new/n.o": "", "only/x/o.o": ""}
    )
    for words in (["init"], ["add", "-f", "kept.o", ".gitignore"], ["submodule", "add", "../lib"]):
        git(top, *words)
    write(top, {"lib/lib.a": ""})
    assert set(entries(cells_of(top / "go.sh")[0].reproducer.files)) == {
        *(".gitignore", ".gitmodules", "go.sh", "kept.o", "new", "new/n.c", "only", "only/x"),
        *("lib", "lib/.gitignore", "lib/lib.c"),
    }
    assert set(entries(project_of(top / "new"))) == {"n.c"}
    assert set(entries(project_of(top / "only"))) == {"x"}
    assert set(entries(project_of(top / "build"))) == {"a.o", "deep", "deep/x"}
    assert set(entries(project_of(top / "build/deep"))) == {"x"}


def test_a_checkout_that_git_cannot_read_still_leaves_its_ignored_files(here):
    write(here, {".git": "gitdir: /nonexistent", ".gitignore": "*.pw", "a.o": "", "a.pw": ""})
    project = project_of(here)
    assert list(entries(project)) == ["a.o"]
    assert "git cannot say what it ignores" in project.warnings[0]


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("*.iso", "a a/big big big/x"),
        ("big/", "a a/b.iso c.iso"),
        ("./big", "a a/b.iso a/big c.iso"),
        ("a/*", "a big big/x c.iso"),
        ("**/b.iso", "a a/big big big/x c.iso"),
    ],
)
def test_exclude_reads_patterns_as_git_does(here, pattern, left):
    write(here, dict.fromkeys(["a/b.iso", "a/big", "big/x", "c.iso"], ""))
    project = project_of(here, exclude=(pattern, "typo"))
    assert list(entries(project)) == left.split()
    assert project.warnings == ("there is nothing to exclude by these patterns: typo",)


def test_a_folder_past_a_limit_is_refused_before_anything_is_read(here, monkeypatch):
    write(here, {"a": "", "films/b": "", "films/c": ""})
    os.truncate(here / "films/b", limits.PROJECT_BYTES + 1)
    with monkeypatch.context() as patch:
        patch.setattr(shell, "is_any_script", lambda *_: pytest.fail("a file was read"))
        with pytest.raises(UsageError, match=r"limit of 1 GiB.* films\. .*--exclude"):
            project_of(here)
    monkeypatch.setattr(limits, "PROJECT_FILES", 2)
    assert len(project_of(here, exclude=("b",))) == 2
    os.truncate(here / "films/b", 0)
    with pytest.raises(UsageError, match="limit of 2 files"):
        project_of(here)


@pytest.mark.parametrize("content", ["", "longer than it was"])
def test_a_file_that_changes_while_it_is_read_is_named(here, monkeypatch, content):
    write(here, {"log": "so far"})
    monkeypatch.setattr(shell, "is_any_script", lambda *_: write(here, {"log": content}))
    with pytest.raises(UsageError, match="log changed while"):
        project_of(here)


def test_a_file_that_cannot_be_read_is_named(here, monkeypatch):
    write(here, {"locked": ""})
    plain_open = Path.open

    def refusing(path, *mode):
        if path.name == "locked":
            raise PermissionError(13, "Permission denied", str(path))
        return plain_open(path, *mode)

    monkeypatch.setattr(Path, "open", refusing)
    with pytest.raises(UsageError, match=r"locked: Permission denied; .*--exclude"):
        project_of(here)


def test_a_large_file_is_never_in_memory(here):
    write(here, {"large": ""})
    os.truncate(here / "large", 32 * 2**20)
    tracemalloc.start()
    project = project_of(here)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert project.size == 32 * 2**20
    assert peak < 8 * 2**20
