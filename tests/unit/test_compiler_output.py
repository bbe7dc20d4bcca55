from types import SimpleNamespace

import pytest

from matrix.core.protocol.archive import pack
from matrix.runner.judge.messages import cause_in, files_missed_in
from matrix.runner.steps.compile import CompileError, LimitError, build

SUMMARY = "\ncollect2: error: ld returned 1 exit status\nmake: *** [Makefile:2: all] Error 1\n"


@pytest.mark.parametrize(
    ("log", "cause", "missing"),
    [
        (
            "/usr/bin/ld: /tmp/ccAbc123.o: in function `f':\n"
            "b.c:1: multiple definition of `f'; /tmp/ccXyz789.o:a.c:1: first defined here",
            "multiple definition of `f'",
            (),
        ),
        (
            "/opt/bin/x86_64-conda-linux-gnu-ld: warning: x\n"
            "/opt/bin/x86_64-conda-linux-gnu-ld: cannot find -lfoo: No such file or directory",
            "cannot find -lfoo: No such file or directory",
            ("-lfoo",),
        ),
        (
            "/usr/bin/ld: /tmp/ccAbc123.o: relocation R_X86_64_32 against `x' can not be used",
            "an object file: relocation R_X86_64_32 against `x' can not be used",
            (),
        ),
        (
            'a.c:1:1: warning: w\n    1 | puts("error: no");\n\x1b[01ma.c:2:1:\x1b[m error: bad',
            "a.c:2:1: error: bad",
            (),
        ),
        (
            "a.f90:2:7:\n\n    2 | use b\nFatal Error: Cannot open module file \u2018b.mod\u2019",
            "a.f90:2:7: Fatal Error: Cannot open module file \u2018b.mod\u2019",
            ("b.mod",),
        ),
        ("sh: 1: ./build.sh: not found", "sh: 1: ./build.sh: not found", ("./build.sh",)),
    ],
)
def test_the_cause_and_the_missing_files_are_found(log, cause, missing):
    assert cause_in(log + SUMMARY) == cause
    assert files_missed_in(log + SUMMARY) == missing


def test_a_very_long_line_hides_no_later_error():
    assert cause_in("x" * 500_000 + "\na.c:1:1: error: bad") == "a.c:1:1: error: bad"


@pytest.mark.parametrize(("free", "error"), [(0, LimitError), (10**6, CompileError)])
def test_a_full_disk_is_observed_and_not_read_from_the_output(tmp_path, monkeypatch, free, error):
    disk = SimpleNamespace(f_files=9, f_favail=9, f_blocks=10**7, f_bavail=free, f_frsize=4096)
    monkeypatch.setattr("os.statvfs", lambda folder: disk)
    node = SimpleNamespace(limit_reached=lambda: None, sweep=lambda: None)
    cluster = SimpleNamespace(root=tmp_path, new_folder=lambda name: tmp_path, here=node)
    command = ["/bin/sh", "-c", "echo No space left on device; exit 1"]
    with pytest.raises(error):
        build({"archive": pack({}), "compile": command}, cluster, {}, None)
