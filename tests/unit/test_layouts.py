"""Host lists, host files, #SBATCH lines and `--set layout`, as far as they need no MPI."""

import shlex

import pytest

from matrix.core.model.cell import Grid
from matrix.core.protocol.launcher_command import command_for
from matrix.core.protocol.launcher_hosts import place
from matrix.core.protocol.launcher_line import read_line
from matrix.core.protocol.placement import LayoutError
from matrix.inputs.builds import catalogue
from matrix.inputs.expand import expand
from matrix.inputs.layouts import layout_of, layout_warnings, with_host_files_read
from matrix.lab.tuning import launcher_form
from tests.builders import a_cell, a_plan

OPEN_MPI, MPICH = "openmpi-4.1.6", "mpich-5.0.2"


def placed(typed, build=OPEN_MPI, nodes=3, file=None, variables=None, **changes):
    environment = {1: "single", 2: "two-node"}.get(nodes, "many-node")
    form = launcher_form(a_plan(a_cell(build, environment, max(nodes, 2))).context, "/mpi")
    form |= changes
    line = read_line(shlex.split(typed), form, lambda word: "/" in word, variables or {})
    place(line, form, 2, {"h": file}.get, "box")
    return line, shlex.join(command_for(line, form, [s.program for s in line.sections]))


def nodes_of(typed, build=OPEN_MPI, **how):
    line, _ = placed(f"{typed} ./a", build, **how)
    return "".join(map(str, line.nodes[: line.ranks]))


@pytest.mark.parametrize(
    ("typed", "for_open_mpi", "for_mpich"),
    [
        ("--host a:2,b:2", "0011", "0011"),
        ("-H a,a -H b", "001", "001"),
        ("--host a,b -N 2", "0011", "0011"),
        ("--host a,b -n 4", "0011", "0101"),
        ("--host a,b,a", "001", "010"),
        ("-hosts a,b -n 4", "0101", "0101"),
        ("-hosts a:1,b:2 -n 5", "01101", "01101"),
        ("--host a:4,b:4 -n 3", "000", "000"),
        ("--host a:2,b:2 --map-by node", "0101", "0101"),
        ("--host a,b,c --map-by ppr:2:node:OVERSUBSCRIBE", "001122", "001122"),
        ("--host a:4,b:4 --pernode", "01", "01"),
        ("-n 5 -ppn 2", "00112", "00112"),
        ("-ppn 2", "001122", "001122"),
        ("-n 4 --map-by node", "0120", "0120"),
        ("--host localhost,127.0.0.1,BOX", "000", "000"),
        ("--host node2,node0", "20", "20"),
        ("--host me@node7,node8", "01", "01"),
        ("-n 1 -host a ./b : -n 2 -host b ./c : -n 1 -host a", "0110", "0110"),
        ("--host a:1,b:2 -n 2 ./b : -n 1", "011", "011"),
    ],
)
def test_a_line_chooses_its_ranks_and_their_nodes(typed, for_open_mpi, for_mpich):
    assert (nodes_of(typed, OPEN_MPI), nodes_of(typed, MPICH)) == (for_open_mpi, for_mpich)


@pytest.mark.parametrize(
    "content",
    [
        b"a:1\nb:2",
        b"# mine\r\na slots=1 max_slots=8\r\n\r\n  b  slots = 2 # two\r\n",
        b"\xef\xbb\xbfa\nb\nB\n",
        "a\r\nb:2\r\n".encode("utf-16"),
        b"a ifhn=10.0.0.1\nb:2 ifhn=10.0.0.2\nc slots=0\n",
        b"a cpu=1\nb max-slots=2\n",
    ],
)
@pytest.mark.parametrize("build", [OPEN_MPI, MPICH])
def test_a_host_file_is_read_in_every_familys_syntax(content, build):
    assert nodes_of("-machinefile h", build, file=content) == "011"


def test_a_variable_may_name_the_host_file():
    assert nodes_of("", MPICH, file=b"a:1\nb:2", variables={"HYDRA_HOST_FILE": "h"}) == "011"


@pytest.mark.parametrize(
    ("hosts", "for_open_mpi", "for_mpich"),
    [
        ("a:1,b:2", "--host node0:1,node1:2 -n 3", "-hosts node0:1,node1:2 -n 3"),
        ("a,b,a,b", "--map-by node --host node0:2,node1:2", "-hosts node0,node1 -ppn 1 -n 4"),
        (
            "a,b,b,a",
            "--map-by seq --host node0,node1,node1,node0",
            "-hosts node0:1,node1:2 -n 4",
        ),
    ],
)
def test_another_familys_placement_is_worded_for_each_launcher(hosts, for_open_mpi, for_mpich):
    assert for_open_mpi in placed(f"-hosts {hosts} ./a", OPEN_MPI)[1]
    assert for_mpich in placed(f"-hosts {hosts} --byslot ./a", MPICH)[1]


def test_placement_is_checked_unless_the_launcher_has_a_mapping_of_its_own():
    def is_own(flags, policy):
        variables = {"PRTE_MCA_rmaps_default_mapping_policy": policy}
        return placed(f"{flags} ./a", variables=variables)[0].has_own_mapping

    assert not is_own("--map-by node", ":oversubscribe")
    assert is_own("--map-by socket", ":oversubscribe") and is_own("", "node")


def test_spare_slots_stay_for_spawned_ranks():
    assert "--host node0:1,node1:3 " in placed("--host a:1,b:3,c:2 -n 1 ./a", nodes=2)[1]


@pytest.mark.parametrize(
    ("typed", "said", "instead"),
    [
        ("--host a:1,b:2,c:1", "has 3 nodes, and the environment has 2", (1, 2, 1)),
        ("-n 2048", "2048 ranks", (2, 2)),
        ("--host a:999999999,b:1", "1000000000 ranks", (2, 2)),
        ("--host " + ",".join(map(str, range(100))), "100 nodes", (2, 2)),
        ("-f absent", "absent is not there", (1, 1)),
    ],
)
def test_what_cannot_be_given_is_refused_unless_a_layout_stands_in(typed, said, instead):
    with pytest.raises(LayoutError, match=said) as refused:
        placed(f"{typed} ./a", nodes=2)
    assert refused.value.instead == instead
    line, _ = placed(f"{typed} ./a", nodes=2, allocation=[0, 1, 1], stands_in=True)
    assert (line.ranks, line.nodes) == (3, [0, 1, 1])
    assert "in place of its own" in line.notes[0]


def test_a_sites_launcher_gets_the_users_own_hosts():
    command = placed("--host a:2,b:2 ./a", nodes=1, node_names=[], start=["mpiexec"])[1]
    assert command == "mpiexec --host a:2,b:2 -n 4 ./a"


def cell_of(here, name, text, **axes):
    (here / name).write_bytes(text.encode())
    (cell,) = expand([Grid((str(here / name),), (MPICH,), **axes)], catalogue(), {})
    return cell


@pytest.mark.parametrize(
    ("script", "environment", "ranks"),
    [
        ("mpirun -n 4 ./a", "single", 2),
        ("echo mpirun --host a,b,c # mpirun -ppn 1 -n 3", "single", 2),
        ("mpirun --host $(hostname):4 ./a", "single", 4),
        ("test $(mpirun --host a:2,b:2 ./a | wc -l) = 4", "two-node", 4),
        ("H=a,b; N=$(nproc)\ntime timeout 9 mpirun -np $N --host=$H ./a", "two-node", 2),
        ("mpiexec -f hosts ./a\r\n", "two-node", 3),
        ("cat > hosts <<END\nx slots=${N:-2}\ny\nz\nEND\nmpirun -hostfile hosts a", "many-node", 4),
        ("echo x > h && printf '%s:2\\n' y z >> h; mpiexec -f $PWD/h ./a", "many-node", 5),
        ("for i in $(seq 32); do echo n$i:2; done > h\nmpiexec -f h ./a", "many-node", 64),
        ("for n in 2 6; do mpiexec -n $n -ppn 2 ./a; done", "many-node", 6),
        ("for ((i=0; i<3; i++)); do echo n$i; done | tee h; mpiexec -f h ./a", "many-node", 3),
        ("cat <<END | tee h\na:2\nb:2\nEND\nmpiexec -f h ./a", "two-node", 4),
        ("go() { mpirun --host $1 ./a; }; go $(seq -s, -f n%g 5)", "many-node", 5),
        ("N=2; bash -c 'mpirun -np $((N*(2+1))) -ppn $N ./a'", "many-node", 6),
        ("mpirun --host $(unknown) ./a", "single", 2),
        ("f() { f; f; }; f; . job.sh; if ((( ; then '", "single", 2),
        ("mpirun -n 1 --host a,b ./spawner", "two-node", 2),
        ("#SBATCH -t 5\nmpirun -np $((SLURM_NTASKS * 3)) -ppn 2 ./a", "many-node", 6),
        ("mpirun -n 2048 -ppn 64 ./a", "single", 2),
        ("#!/bin/sh\n#SBATCH --nodes=2\n\n#SBATCH --ntasks 4 # four\nmpirun ./a", "two-node", 4),
        ("#SBATCH -N3 --tasks-per-node=2\r\n##SBATCH -n 9\r\nmpirun ./a", "many-node", 6),
        ("#SBATCH -n 6 -J it's\n#SBATCH --ntasks-per-node 3\nmpirun ./a", "two-node", 6),
        ("#SBATCH -N 2-4\nmpirun ./a", "two-node", 2),
        ("#SBATCH -w a,n[01-02,7]\nmpirun ./a", "many-node", 4),
        ("#PBS -N a\n#PBS -l nodes=2:ppn=4:ib,walltime=1:00:00\nmpirun ./a", "two-node", 8),
        ("#PBS -lnodes=n01:ppn=2+2:ppn=1\nmpirun ./a", "many-node", 4),
        ("#PBS -l select=2:ncpus=8:mpiprocs=3:mem=1gb\nmpirun ./a", "two-node", 6),
        ("#PBS -l select=1:mpiprocs=1+ncpus=4:mpiprocs=4\nmpirun ./a", "two-node", 5),
        ("#PBS -l select=3:ncpus=8 -l place=pack:excl\nmpirun ./a", "single", 3),
        ("#PBS -l mppwidth=6,mppnppn=3\nmpirun ./a", "two-node", 6),
        ("#PBS -l ncpus=3\nmpirun ./a", "single", 3),
        ("#PBS -l nodes=3\n#SBATCH -N 2\nmpirun ./a", "two-node", 2),
        ('#BSUB -n 6\n#BSUB -R "span[ptile=3]"\nmpirun ./a', "two-node", 6),
        ("#$ -cwd\n#$ -pe mpi 3\nmpirun ./a", "single", 3),
        ("#SBATCH -t 5\ntrue\n#SBATCH -N 2\nmpirun ./a", "single", 2),
    ],
)
def test_a_script_chooses_its_cell(here, script, environment, ranks):
    (here / "hosts").write_text("a:1\nb:2\n")
    cell = cell_of(here, "job.sh", script)
    assert (cell.environment, cell.ranks) == (environment, ranks)


def test_a_command_is_followed_into_its_scripts(here):
    (here / "in").mkdir()
    (here / "in/run.sh").write_text('#!/bin/sh\nmpiexec -f hosts -n "$1" ./a')
    (here / "in/hosts").write_text("a\nb\nc\nd\n")
    grid = Grid((str(here),), (MPICH,), command="make && cd in && ./run.sh 3")
    (cell,) = expand([grid], catalogue(), {})
    assert (cell.environment, cell.ranks) == ("many-node", 3)
    assert layout_of(cell).keeps_together


@pytest.mark.parametrize(
    ("axes", "shape", "is_outranked"),
    [
        ({}, ("two-node", [0, 1, 0, 1]), False),
        ({"env": ("nfs3",), "ranks": (4,)}, ("nfs3", [0, 1, 0, 1]), False),
        ({"ranks": (2,)}, ("two-node", [0, 1]), True),
        ({"ranks": (1,)}, ("single", [0]), True),
        ({"env": ("single",)}, ("single", [0, 0, 0, 0]), True),
    ],
)
def test_the_command_line_outranks_sbatch_lines_and_the_cell_says_so(
    here, axes, shape, is_outranked
):
    cell = cell_of(here, "job.sh", "#SBATCH -N 2 -n 4 -m cyclic\nmpirun ./a", **axes)
    layout = layout_of(cell)
    assert (cell.environment, layout.nodes) == shape
    assert bool(layout_warnings(cell, layout)) == is_outranked


@pytest.mark.parametrize(
    ("axes", "environment", "nodes"),
    [
        ({"settings": {"layout": ("1+2",)}}, "two-node", [0, 1, 1]),
        ({"settings": {"layout": ("3x1",)}}, "many-node", [0, 1, 2]),
        ({"env": ("many-node",), "ranks": (3,)}, "many-node", [0, 1, 2]),
        ({"launcher_args": ("--host", "a:1,b:2")}, "two-node", [0, 1, 1]),
        ({"launcher_args": ("-N", "2"), "env": ("two-node",)}, "two-node", [0, 0, 1, 1]),
        ({"launcher_args": ("-ppn", "2"), "ranks": (5,)}, "many-node", [0, 0, 1, 1, 2]),
        (
            {"launcher_args": ("--map-by", "node"), "env": ("lan",), "ranks": (4,)},
            "lan",
            [0, 1] * 2,
        ),
    ],
)
def test_a_plain_program_asks_for_a_layout_and_the_probe_must_show_it(
    here, axes, environment, nodes
):
    cell = cell_of(here, "a.c", "int main() {}", **axes)
    claims = a_plan(cell).job["probes"][0]["claims"]
    assert cell.environment == environment
    assert [claim["groups"] for claim in claims if claim["fact"] == "node"] == [nodes]


def test_a_host_file_in_launcher_args_is_read_at_once(here):
    (here / "h").write_text("a slots=1\nb slots=2\n")
    words = with_host_files_read(["-x", "h", "--hostfile=h", "-f", "absent"], here)
    assert words == ("-x", "h", "-H", "a:1,b:2", "-f", "absent")


@pytest.mark.parametrize(
    ("words", "ranks"),
    [
        (["job.sh", "--env=single"], 4),
        (["template.sh"], 2),
        (["a.c", "--launcher-args=--host a:1024,b:1024"], 4),
        (["a.c", "--set=layout=1+2", "--env=single"], 3),
        (["a.c", "--set=layout=1+2"], 3),
    ],
)
def test_a_skip_prints_a_command_that_this_engine_can_run(command, here, words, ranks):
    (here / "job.sh").write_text("#SBATCH -N 16 -n 2048\nmpirun ./a")
    (here / "template.sh").write_text("#SBATCH -N $NODES\nmpirun ./a")
    (here / "a.c").write_text("int main() {}")
    said = command("run", *words, f"--mpi={MPICH}", "--engine=local", status=3)
    (cell,) = command.cells()
    instead = f"--env single -n {ranks} --set layout={ranks}"
    assert (cell["verdict"], cell["reason"].endswith(instead)) == ("skip", True)
    assert f"$ mpi-matrix run {words[0]} --mpi {MPICH} {instead}" in said
    axes = {"env": ("single",), "ranks": (ranks,), "settings": {"layout": (str(ranks),)}}
    (smaller,) = expand([Grid((str(here / words[0]),), (MPICH,), **axes)], catalogue(), {})
    assert a_plan(smaller).context.layout.nodes == [0] * ranks


@pytest.mark.parametrize("value", ["", "0+1", "1;2", "65x1", "2x300", "²"])
def test_a_bad_layout_is_refused(command, here, value):
    (here / "a.c").write_text("int main() {}")
    assert "layout" in command("list", "cells", "a.c", f"--set=layout={value}", status=2)


@pytest.mark.parametrize("flag", ["--rankfile h", "-rf=h", "--map-by rankfile:file=h"])
def test_a_rank_file_must_name_our_nodes_unless_a_layout_stands_in(flag):
    rank_file = "rank 0={0} slot=0\r\n#rank 1=c\nrank 1 = {1} slot=0\nrank 2={1} slot=1".format
    line, command = placed(f"{flag} ./a", nodes=2, file=rank_file("localhost", "+n1").encode())
    assert line.ranks == 3 and "h -n 3" in command
    theirs = rank_file("aa", "bb").encode()
    with pytest.raises(LayoutError, match="names aa") as refused:
        placed(f"{flag} ./a", nodes=2, file=theirs)
    assert refused.value.instead == (1, 2)
    line, _ = placed(f"{flag} ./a", nodes=2, file=theirs, allocation=[0, 1, 1], stands_in=True)
    assert (line.ranks, line.sections[0].flags, len(line.notes)) == (3, [], 1)


@pytest.mark.parametrize(
    ("build", "flags"),
    [
        (OPEN_MPI, "--mca plm_rsh_agent mine"),
        (OPEN_MPI, "-mca orte_rsh_agent mine"),
        ("openmpi-5.0.11", "--prtemca plm_ssh_agent mine"),
        (MPICH, "-launcher mine"),
        (MPICH, "-bootstrap-exec=mine"),
    ],
)
def test_our_remote_shell_stays_except_on_the_sites_nodes(build, flags):
    line, command = placed(f"{flags} ./a", build)
    assert "node-shell" in command and "mine" not in command and len(line.notes) == 1
    assert "mine" in placed(f"{flags} ./a", build, node_names=[], start=["mpiexec"])[1]
