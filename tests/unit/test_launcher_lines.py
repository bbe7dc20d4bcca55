import re
import shlex
from dataclasses import replace

import pytest

from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.protocol.launcher_command import command_for, flag_tests
from matrix.core.protocol.launcher_hosts import place
from matrix.core.protocol.launcher_line import (
    ForeignFlagError,
    LineError,
    read_line,
)
from matrix.lab.tuning import launcher_form
from tests.builders import a_cell, a_plan

OPEN_MPI, MPICH = "openmpi-4.1.6", "mpich-5.0.2"


def form_of(build, environment="single"):
    context = a_plan(replace(a_cell(build), environment=environment)).context
    return launcher_form(context, "/mpi")


def line_of(typed, form, **files):
    return read_line(
        shlex.split(typed),
        form,
        lambda word: word.startswith("./") or word == "test",
        {},
        files.get,
    )


def worded(typed, build, environment="single"):
    form = form_of(build, environment)
    line = line_of(typed, form)
    place(line, form, 2, lambda name: b"localhost")
    return shlex.join(command_for(line, form, [section.program for section in line.sections]))


@pytest.mark.parametrize(
    ("typed", "for_open_mpi", "for_mpich"),
    [
        ("-np 3 ./a -n 1", "-np 3 ./a -n 1", "-np 3 ./a -n 1"),
        ("--np=3 --oversubscribe --allow-run-as-root -- ./a", "--np 3 ./a", "--np=3 ./a"),
        ("-c 1 ./a x : -np 2 ./b", "-c 1 ./a x : -np 2 ./b", "-n 1 ./a x : -np 2 ./b"),
        ("-n 1 -x A=b=c -x HOME ./a", "-n 1 -x A=b=c -x HOME ./a", "-n 1 -env A b=c ./a"),
        (
            "-genv A {0} -n 1 ./a : -env B=2 -n 1 ./b",
            "-n 1 -x 'A={0}' ./a : -n 1 -x 'A={0}' -x B=2 ./b",
            "-genv A '{0}' -n 1 ./a : -env B=2 -n 1 ./b",
        ),
        ("-l -wd in ./a", "--tag-output -wd in -n 2 ./a", "-l --wdir in -n 2 ./a"),
        ("--timeout 0 --prefix /theirs ./a", "--timeout 0 -n 2 ./a", "-n 2 ./a"),
        ("--timeout 9 -genvlist A --path bin a", "-n 2 a", "-genvlist A -n 2 a"),
        ("-H a:2,a -np 3 ./a", "-H localhost:2,localhost -np 3 ./a", "-np 3 ./a"),
        ("--map-by :OVERSUBSCRIBE -hostfile h -ppn 3 ./a", "-n 3 ./a", "-n 3 ./a"),
        ("-n 1 valgrind -q ./a", "-n 1 valgrind -q ./a", "-n 1 valgrind -q ./a"),
        ("--novel test -n 1 ./a", "--novel test -n 1 ./a", "--novel test -n 1 ./a"),
        ("--novel x --new=y -n 1 ./a", "--novel x --new=y -n 1 ./a", "--novel x --new=y -n 1 ./a"),
    ],
)
def test_a_line_is_worded_for_each_family(typed, for_open_mpi, for_mpich):
    assert worded(typed, OPEN_MPI).endswith(f"node-shell' {for_open_mpi}")
    assert worded(typed, MPICH) == f"/mpi/bin/mpiexec {for_mpich}"


@pytest.mark.parametrize(
    ("flag", "own", "other"),
    [("--mca pml false", OPEN_MPI, MPICH), ("-iface lo", MPICH, OPEN_MPI)],
)
def test_a_familys_own_flag_reaches_its_launcher_and_no_other(flag, own, other):
    assert worded(f"{flag} -n 1 ./a", own).endswith(f" {flag} -n 1 ./a")
    with pytest.raises(ForeignFlagError, match=flag.split()[0]):
        worded(f"{flag} -n 1 ./a", other)


def with_copies(typed, build, **files):
    form, copies = form_of(build, "two-node"), {}
    line = line_of(typed, form, **files)
    place(line, form, 2, files.get)

    def save(name, text):
        copies[name] = text
        return f"copy-of-{name}"

    command = command_for(line, form, [["watch", *s.program] for s in line.sections], save)
    return shlex.join(command).rpartition("yield_when_idle 1 ")[2].rpartition("shell' ")[2], copies


@pytest.mark.parametrize(
    ("build", "typed", "expected"),
    [
        (OPEN_MPI, "--host b:2,a -N 2 ./a", "--host node0:2,node1 -N 2 watch ./a"),
        (OPEN_MPI, "-H a,b,c -n 2 ./a", "-H node0,node1 -n 2 watch ./a"),
        (OPEN_MPI, "--bynode -n 4 ./a", "--host node0:2,node1:2 --bynode -n 4 watch ./a"),
        (OPEN_MPI, "-hosts a,b -ppn 2 ./a", "--host node0:2,node1:2 -n 4 watch ./a"),
        (MPICH, "-hosts a,b -ppn 2 ./a", "-hosts node0,node1 -ppn 2 watch ./a"),
        (MPICH, "-ppn 3 -n 4 ./a", "-hosts node0,node1 -ppn 3 -n 4 watch ./a"),
        (
            MPICH,
            "-host a ./a : -host b ./b",
            "-hosts node0,node1 -ppn 1 -n 1 watch ./a : -n 1 watch ./b",
        ),
    ],
)
def test_a_layout_reaches_its_own_launcher_with_our_host_names(build, typed, expected):
    assert with_copies(typed, build) == (expected, {})


def test_a_host_file_is_copied_only_for_a_launcher_that_can_read_it():
    files = {"h": b"\xef\xbb\xbfme@A slots=2 # first\r\nb\r\n"}
    copy = {"h": "node0 slots=2\nnode1 slots=1\n"}
    assert with_copies("-hostfile h ./a", OPEN_MPI, **files) == (
        "-hostfile copy-of-h watch ./a",
        copy,
    )
    line = "-hosts node0,node1 -ppn 2 -n 3 watch ./a"
    assert with_copies("-hostfile h ./a", MPICH, **files) == (line, {})


def test_an_app_file_keeps_its_blank_lines_and_comments():
    text = b"# both\r\n-n 1 -host a ./a\r\n\r\n-x A=1 -host b ./b x # last\r\n"
    copy = "# both\n-n 1 -host node0 watch ./a\n\n-x A=1 -host node1 -n 1 watch ./b x # last\n"
    assert with_copies("-q --app f -v", OPEN_MPI, f=text) == ("-q --app copy-of-f -v", {"f": copy})
    with pytest.raises(ForeignFlagError, match="--app"):
        with_copies("--app f", MPICH, f=text)
    with pytest.raises(LineError, match="--app was given g, and there is no such file"):
        with_copies("--app g", OPEN_MPI, f=text)


def test_each_flag_is_tested_alone_and_with_none_of_ours_against_it():
    form = form_of(OPEN_MPI)
    line = line_of("-l --novel -q -np 3 ./a", form)
    place(line, form, 2, {}.get)
    tests = flag_tests(line, form, {})
    assert tests["control"][-4:] == ["--tag-output", "-np", "3", "true"]
    assert tests["whole"][-5:-3] == ["--novel", "-q"]
    assert [(t["command"][-4], t["is_known"]) for t in tests["flags"]] == [
        ("--novel", False),
        ("-q", True),
    ]
    assert "--bind-to" not in tests["whole"]
    assert flag_tests(line_of("-l -n 3 ./a", form), form, {}) is None


def test_the_users_flag_takes_the_place_of_ours():
    line = worded("-bind-to core --mca orte_base_help_aggregate 1 -n 1 ./a", OPEN_MPI)
    assert (line.count("bind-to"), line.count("help_aggregate")) == (1, 1)
    assert "--mca plm_rsh_agent" in line


def test_cores_for_each_rank_are_not_contradicted():
    assert "bind-to" not in worded("--map-by socket:PE=2 -n 1 ./a", OPEN_MPI)


def test_a_preload_in_launcher_args_is_kept_beside_ours():
    (group,) = planned_with("-x LD_PRELOAD=mine.so", MPICH).job["workload"]["groups"]
    assert group["variables"]["LD_PRELOAD"] == "mine.so"


def test_ranks_are_dealt_to_both_nodes_however_many_the_line_asks_for():
    three = worded("-n 1 ./a : -n 2 ./b : -n 1 ./c", OPEN_MPI, "two-node")
    assert re.findall(r"--(?:map-by|host) (\S+)", three) == ["seq", "node0", "node0,node1", "node1"]
    assert "--host node0:3,node1:2 " in worded("-n 5 ./a", OPEN_MPI, "two-node")
    assert worded("-n 2 ./a : -n 3 ./b", MPICH, "two-node").count("-ppn 3 ") == 1


@pytest.mark.parametrize("typed", ["-n", "-n x ./a", "-n 0 ./a", "-genv A", "-n ² ./a"])
def test_a_line_that_cannot_be_read_names_its_flag(typed):
    with pytest.raises(LineError, match=typed.split()[0]):
        line_of(typed, form_of(MPICH))


def planned_with(words, build):
    cell = a_cell(build)
    return a_plan(replace(cell, options=replace(cell.options, launcher_args=tuple(words.split()))))


def test_launcher_args_go_to_the_reproducers_launch_and_not_to_the_probes():
    job = planned_with("-x A=1", MPICH).job
    assert job["workload"]["launcher"][1:] == ["-env", "A", "1", "-n", "2"]
    assert "-env" not in job["launcher"]["command"]


def test_launcher_args_of_another_family_are_a_skip_and_a_program_is_refused():
    with pytest.raises(UnavailableError, match="--mca"):
        planned_with("--mca pml ob1", MPICH)
    with pytest.raises(BrokenError, match="write a script"):
        planned_with("-x A=1 valgrind", MPICH)
