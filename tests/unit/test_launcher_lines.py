import shlex
from dataclasses import replace

import pytest

from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.protocol.launcher_line import (
    ForeignFlagError,
    LineError,
    command_for,
    place,
    read_line,
)
from matrix.lab.tuning import launcher_form
from tests.builders import a_cell, a_plan

OPEN_MPI, MPICH = "openmpi-4.1.6", "mpich-5.0.2"


def form_of(build, environment="single"):
    context = a_plan(replace(a_cell(build), environment=environment)).context
    return launcher_form(context, "/mpi")


def line_of(typed, form):
    return read_line(shlex.split(typed), form, lambda word: word.startswith("./"), {})


def worded(typed, build, environment="single"):
    form = form_of(build, environment)
    line = line_of(typed, form)
    place(line, form, 2, lambda name: b"localhost")
    return shlex.join(command_for(line, form, [section.program for section in line.sections]))


@pytest.mark.parametrize(
    ("typed", "for_open_mpi", "for_mpich"),
    [
        ("-np 3 ./a -n 1", "-n 3 ./a -n 1", "-n 3 ./a -n 1"),
        ("--np=3 --oversubscribe --allow-run-as-root -- ./a", "-n 3 ./a", "-n 3 ./a"),
        ("-n 1 ./a x : -np 2 ./b", "-n 1 ./a x : -n 2 ./b", "-n 1 ./a x : -n 2 ./b"),
        ("-x A=b=c -x HOME -n 1 ./a", "-x A=b=c -n 1 ./a", "-env A b=c -n 1 ./a"),
        (
            "-genv A {0} -n 1 ./a : -env B=2 -n 1 ./b",
            "-x 'A={0}' -n 1 ./a : -x 'A={0}' -x B=2 -n 1 ./b",
            "-env A '{0}' -n 1 ./a : -env A '{0}' -env B 2 -n 1 ./b",
        ),
        ("-l -n 1 ./a", "--tag-output -n 1 ./a", "-prepend-rank -n 1 ./a"),
        ("--map-by :OVERSUBSCRIBE -hostfile h -ppn 3 ./a", "-n 3 ./a", "-n 3 ./a"),
        ("-n 1 valgrind -q ./a", "-n 1 valgrind -q ./a", "-n 1 valgrind -q ./a"),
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
