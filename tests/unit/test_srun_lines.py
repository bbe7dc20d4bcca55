import shlex
from dataclasses import replace

import pytest

from matrix.core.protocol.launcher_hosts import place
from matrix.core.protocol.launcher_line import ForeignFlagError, LineError
from matrix.core.protocol.placement import LayoutError
from matrix.core.protocol.srun_line import read_launch_line
from matrix.lab.tuning import launcher_form
from tests.builders import a_cell, a_plan

JOB = {"SLURM_NTASKS": "4", "SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_ID": "7"}


def step(typed, job=JOB, **files):
    form = launcher_form(a_plan(replace(a_cell(), environment="two-node")).context, "/mpi")
    line = read_launch_line(shlex.split(typed), [], form, lambda word: False, job, files.get)
    place(line, form, 2, files.get)
    return line


@pytest.mark.parametrize(
    ("typed", "nodes"),
    [
        ("srun ./a", "0011"),
        ("srun -n2 ./a", "01"),
        ("srun -n 3 -N 1 ./a", "000"),
        ("srun -N1 ./a", "0000"),
        ("srun --ntasks-per-node 1 ./a", "01"),
        ("srun --ntasks=4 --tasks-per-node=3 ./a", "0001"),
        ("srun -ul -m cyclic ./a", "0101"),
        ("srun -n1 -w node1 ./a", "1"),
        ("srun -n1 -N1 -r 1 ./a", "1"),
        ("srun -n 2 -w cn[08-09] ./a", "01"),
        ("srun -K1 -c 8 -p debug --mpi pmix --exclusive --time 5 -t5 -n 2 ./a", "01"),
        ("srun --unbuf -n 2 --job-name test --stepmgr ./a", "01"),
        ("aprun -n 4 -N 2 -d 8 -cc none ./a", "0011"),
        ("aprun -L node1 -n 2 -N 2 ./a", "11"),
        ("srun -n 2 -p debug ./a", "01"),
        ("ibrun -np 2 ./a", "01"),
    ],
)
def test_a_step_is_placed_as_slurm_would(typed, nodes):
    line = step(f"{typed} -n 9")
    assert "".join(map(str, line.nodes)) == nodes
    assert [section.program for section in line.sections] == [["./a", "-n", "9"]]
    assert line.notes == []


def test_outside_a_job_a_step_has_the_cells_ranks_or_one_for_each_node():
    assert step("srun ./a", job={}).ranks == 2
    assert step("srun -N 1 ./a", job={}).ranks == 1


def test_variables_folders_and_files_are_read():
    line = step("srun --export=ALL,A=1,B=x=y -D in -o out.%j --error err -i none ./a")
    (section,) = line.sections
    assert (section.variables, section.folder) == ({"A": "1", "B": "x=y"}, "in")
    assert line.streams == {0: "/dev/null", 1: "out.7", 2: "err"}


def test_several_programs_come_from_colons_or_from_a_file():
    by_colons = step("srun -n 1 ./a : -n 2 ./b x")
    assert [(s.count, s.program) for s in by_colons.sections] == [(1, ["./a"]), (2, ["./b", "x"])]
    in_file = step("srun --multi-prog f", f=b"# roles\r\n1-2 ./b\r\n* ./a %t %o\r\n")
    programs = [(s.count, " ".join(s.program)) for s in in_file.sections]
    assert programs == [(1, "./a 0 0"), (2, "./b"), (1, "./a 3 1")]


def test_what_is_left_out_is_said():
    assert step("srun --cpu_bind=cores --gres=gpu:1 ./a").notes == [
        "--cpu-bind=cores was left out, since cells share this machine's cores",
        "--gres=gpu:1 was left out, since a cell has no GPU",
    ]


@pytest.mark.parametrize(
    ("typed", "error", "named"),
    [
        ("srun -n x ./a", LineError, "--ntasks"),
        ("srun -N", LineError, "-N"),
        ("srun --multi-prog absent", LineError, "absent"),
        ("srun -o out.%t ./a", ForeignFlagError, "out.%t"),
        ("srun --task-prolog=x ./a", ForeignFlagError, "--task-prolog"),
        ("srun -N 3 ./a", LayoutError, "3 nodes"),
        ("srun -N 999999999 ./a", LayoutError, "limit"),
    ],
)
def test_a_step_that_we_cannot_start_names_the_cause(typed, error, named):
    with pytest.raises(error, match=named):
        step(typed)
