"""The variables that tune an MPI: who gets them, and what the build makes of them."""

import shlex

import pytest

from matrix.core.model.cell import Options
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.launcher_command import command_for
from matrix.core.protocol.launcher_hosts import place
from matrix.core.protocol.launcher_line import Flag, read_line
from matrix.core.protocol.tuning import parameters_in_files, review
from matrix.lab.tuning import launcher_form, tuning_of
from matrix.reports.grid import tally
from matrix.results.status import GridStatus
from tests.builders import a_cell, a_plan, a_result

OLD, NEW, MPICH = "openmpi-4.1.6", "openmpi-5.0.11", "mpich-5.0.2"
INVENTORY = "OMPI_MCA_btl OMPI_MCA_btl= OMPI_MCA_btl=self OMPI_MCA_btl=tcp PMIX_MCA_*"


def reviewed(inventory=INVENTORY, **variables):
    return review(variables, tuning_of(a_cell(OLD), "/mpi"), lambda: inventory)


def test_only_a_variable_of_the_family_that_is_surely_not_there_is_unknown():
    found = reviewed(OMPI_MCA_btll="", PRTE_MCA_x="", PMIX_MCA_x="", I_MPI_X="", CFLAGS="")
    assert found.unknown == ["OMPI_MCA_btll", "PRTE_MCA_x"]
    assert len(found.warnings) == 3
    assert reviewed(inventory="", OMPI_MCA_btll="").unknown == []


@pytest.mark.parametrize(
    ("value", "is_lacking"), [("self,sm", True), ("self, tcp", False), ("^sm", False), ("", False)]
)
def test_a_component_is_lacking_only_if_it_is_asked_for(value, is_lacking):
    assert ("no component sm" in reviewed(OMPI_MCA_btl=value).lacking) == is_lacking


def workload_with(build, ranks=2, **options):
    return a_plan(a_cell(build, ranks=ranks, options=Options(**options))).job["workload"]


def test_a_variable_that_the_launcher_reads_reaches_it_and_displaces_our_flag():
    variables = {"OMPI_MCA_hwloc_base_binding_policy": "core", "LD_PRELOAD": "mine.so"}
    launcher = workload_with(OLD, variables=variables)["launcher"]
    assert launcher[:3] == [
        "env",
        "OMPI_MCA_hwloc_base_binding_policy=core",
        "/opt/mpi/bin/mpiexec",
    ]
    assert "--bind-to" not in launcher
    assert "HYDRA_ENV=all" in workload_with(MPICH, variables={"HYDRA_ENV": "all"})["launcher"]


def test_the_launchers_own_time_limit_becomes_ours():
    workload = workload_with(MPICH, variables={"MPIEXEC_TIMEOUT": "6"})
    assert (workload["timeout"], workload.get("launcher")) == (6, None)


def test_our_yielding_gives_way_to_a_flag():
    flag = ("--mca", "mpi_yield_when_idle", "0")
    (group,) = workload_with(NEW, ranks=8, launcher_args=flag)["groups"]
    assert group["variables"]["OMPI_MCA_mpi_yield_when_idle"] == "0"


@pytest.mark.parametrize(
    ("build", "flag", "ending"),
    [
        (OLD, "-x A=1", "-x A=1 -n 1 ./a : -n 1 ./b"),
        (NEW, "-genv A 1", "-n 1 -x A=1 ./a : -n 1 -x A=1 ./b"),
        (NEW, "-env A 1", "node-shell' -n 1 env A=1 ./a : -n 1 ./b"),
    ],
)
def test_a_variable_reaches_the_sections_that_it_would_without_us(build, flag, ending):
    form = launcher_form(a_plan(a_cell(build)).context, "/mpi")
    line = read_line(shlex.split(f"{flag} -n 1 ./a : -n 1 ./b"), form, lambda word: True, {})
    place(line, form, 2, lambda name: None)
    assert shlex.join(command_for(line, form, [["./a"], ["./b"]])).endswith(ending)


def test_a_variable_for_the_remote_shell_does_not_reach_the_launcher():
    assert "launcher" not in workload_with(MPICH, variables={"HYDRA_LAUNCHER_EXEC": "ssh"})


def test_parameters_in_files_give_way_to_variables_and_to_earlier_files():
    files = {
        "/me/.openmpi/mca-params.conf": b"pml = yalla # fast\r\n#io = a\nbtl=b\nosc = c\n",
        "tuned": b'-x A=1 --mca btl "self,tcp" -mca mtl d\n',
    }
    found = parameters_in_files(
        [Flag("-tune", ["tuned"])], {"HOME": "/me", "OMPI_MCA_osc": ""}, files.get
    )
    assert found == {"OMPI_MCA_pml": "yalla", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_mtl": "d"}


def test_a_grid_that_only_passed_with_an_unknown_variable_is_not_green():
    results = [a_result(diagnosis=Diagnosis(Cause.UNKNOWN_VARIABLE, "OMPI_MCA_btll"))]
    assert (GridStatus(results).exit_status, tally(results)) == (
        3,
        "1 cell: 1 skip; nothing ran as asked",
    )
