"""What `bundle` takes for the same failure, and what its report tells a maintainer."""

import json
from dataclasses import asdict, replace

import pytest

from matrix.core.model.result import Provenance
from matrix.core.model.signature import is_shown_again
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Movement, Place
from matrix.core.protocol.messages import ProcessOutput, Report
from matrix.inputs.python_tests import pytest_line
from matrix.investigate.bundle_facts import components_in
from matrix.platforms.families import FAMILIES
from matrix.reports import upstream
from matrix.reports.view import View
from tests.builders import a_bundle, a_cell, a_result
from tests.unit.test_signatures import CRASH, IN_FREE, IN_PACK, hang


def wrong(message, status=1, rank=0):
    return Diagnosis(Cause.EXIT_STATUS, message, rank, status=status)


@pytest.mark.parametrize(
    ("reported", "tries"),
    [
        (
            wrong("rank 0 got 5 at 0x7ffd12345678"),
            [wrong("rank 1 got -7.5 at 0x55aa12345678", 2, 1)],
        ),
        (wrong("Sat Jan  2 09:10:11 2027 bad sum"), [wrong("Mon Feb 15 19:00:01 2027 bad sum")]),
        (wrong("cannot lock /work/job/cell-3/a"), [wrong("cannot lock /work/tmpx/job/cell-9/a")]),
        (wrong("got [ 1 20] in 3ms"), [wrong("got [10 20 30] in 12ms")]),
        (wrong("crc is ab3f"), [wrong("crc is 1234"), wrong("crc is fe0c")]),
        (wrong(("bad at 1, " * 40)[:300]), [wrong(("bad at 1000, " * 40)[:300])]),
        (wrong("AssertionError:"), [wrong("AssertionError: Arrays are not equal")]),
        (Diagnosis(Cause.OPAQUE_WRONG, "as 0.1.0 put it"), [wrong("bad sum")]),
        (IN_PACK, [IN_FREE]),
        (hang("MPI_Recv", progress=Movement.MOVING), [hang("MPI_Send", progress=Movement.MOVING)]),
        (wrong("bad sum"), [CRASH, wrong("bad sum")]),
        (Diagnosis(Cause.PASSED), [Diagnosis(Cause.PASSED)]),
    ],
)
def test_values_that_vary_do_not_hide_that_a_failure_is_the_same(reported, tries):
    assert is_shown_again(reported, tries)


@pytest.mark.parametrize(
    ("reported", "tries"),
    [
        (wrong("WRONG: MPI_Reduce gave 5, expected 6"), [wrong("error: cannot open .params")] * 3),
        (wrong("FAILED"), [wrong("FAILED to open it")]),
        (wrong("crc is ab3f"), [wrong("file is tmpab"), wrong("file is tmpcd")]),
        (wrong("bad sum"), [wrong("no input"), wrong("lost file")]),
        (wrong("", 1), [wrong("", 2)]),
        (wrong("bad sum"), [wrong("")]),
        (CRASH, [replace(CRASH, place=Place("MPI_Send", "copy", "a.c:4"))]),
        (CRASH, [replace(CRASH, signal="SIGABRT")]),
        (hang("MPI_Recv"), [hang("MPI_Init")]),
        (replace(wrong("bad"), test="a"), [replace(wrong("bad"), test="b")]),
        (wrong("bad sum"), [Diagnosis(Cause.PASSED)]),
    ],
)
def test_another_failure_with_the_same_verdict_is_told_apart(reported, tries):
    assert not is_shown_again(reported, tries)


def report(result=None, read=lambda name: "", **image):
    result = result or a_result("wrong")
    view = View([result], read, lambda result: "rerun")
    return upstream.render(result, a_cell(), view, replace(a_bundle(), **image))


def test_a_failure_is_called_intermittent_only_if_a_run_passed():
    always, words = a_result("wrong"), "does not come every time"
    assert words not in report(always, most_runs=20)
    assert words in report(always, most_runs=20, runs=2)
    assert words in report(replace(always, runs=(*always.runs, *a_result().runs)), most_runs=20)


def test_the_system_is_that_of_the_ranks():
    ran = Provenance(platform="linux/amd64", kernel="7.3.0", guests="qemu", emulator="qemu-system")
    ran = replace(ran, rank_kernel="6.1.1", server_kernel="6.1.2", export="/storage *(sync)")
    ran = replace(ran, machine="x86_64", processor="QEMU TCG", mount="nfs rw,subvol=/me,nolock")
    text = report(replace(a_result("wrong"), provenance=ran))
    assert "Linux `6.1.1` on each node" in text
    assert "File server: Linux `6.1.2`, exporting `/storage *(sync)`" in text
    assert "`x86_64` (`QEMU TCG`), emulated by `qemu-system`" in text
    assert "File system: `nfs rw,nolock`" in text
    assert "7.3.0" not in text


def test_a_download_of_unknown_size_is_given_as_a_bound():
    assert "download is at most 600 MiB" in report(size=600 * 2**20)
    assert "download is 200 MiB" in report(size=600 * 2**20, download=200 * 2**20)


def test_what_several_ranks_printed_is_shown_once():
    said = ["oops at 0x7f0000000001\nbad\n", "oops at 0x7f0000000002\nbad\nAbort\n", "oops\nfine\n"]
    outputs = [ProcessOutput(f"rank {n}", True, 1, "", text, False) for n, text in enumerate(said)]
    result = a_result("wrong")
    result = replace(result, runs=(replace(result.runs[0], outputs="outputs"),))
    log = Report(result.diagnosis, "our own note", tuple(outputs)).log
    files = {"outputs": json.dumps([asdict(each) for each in outputs])}
    text = report(result, lambda name: files.get(name, log))
    assert text.count("our own note") == 1
    assert text.count("\nbad\n") == 1
    assert "[2 lines as from rank 0]\nAbort\n" in text
    assert "oops\nfine\n" in text


def test_a_tests_line_names_it_and_keeps_its_options():
    line = pytest_line("run-tests './my tests.py' --size=3", 4, "Sum::test_it[a b]")
    assert line.startswith("mpiexec -n 4 python3 -m mpi4py -m pytest './my tests.py::Sum::test_it[")
    assert line.endswith("b]' --size=3")
    assert not pytest_line("make check", 4, "a")


def test_only_components_that_were_selected_count():
    lines = """select: initializing mtl component ofi
        select: init returned failure for component ofi
        selected ucx best priority 51
        select: component ucx selected
        select: init of component uct returned success
        mca: bml: Using tcp btl for send to [[1,1],1] on node node1
        coll:base:comm_select: selecting       adapt, priority   0, Disabled
        coll:base:comm_select: selecting       tuned, priority  30, Enabled
        select: initialising sharedfp component individual
        select: initialising sharedfp component sm
        select: component individual is not selected
        select: component sm selected
        io:base:file_select: Selected io module ompio"""
    log = "".join(f"[node0:00879] {line.strip()}\n" for line in lines.splitlines())
    assert components_in(log, FAMILIES["openmpi"]) == {
        "pml": ("ucx",),
        "btl": ("tcp",),
        "coll, enabled": ("tuned",),
        "io": ("ompio",),
        "sharedfp": ("sm",),
    }
