"""The clock, the links and the gauges by which our nodes' troubles are told from a job's."""

import socket
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from matrix.runner.nodes import limits
from matrix.runner.nodes.clock import Clock
from matrix.runner.nodes.guests import Machine, Qemu
from matrix.runner.nodes.link import Link, exchange
from matrix.runner.nodes.node import closed_connections, reset_connections
from matrix.runner.nodes.processes import await_exit
from matrix.runner.roles.agent import answer

MIB = 2**20


def clock_after(*stretches):
    """Each stretch is so many seconds, in which the named nodes have a pulse."""
    wall = SimpleNamespace(now=0.0)
    clock = Clock(lambda: wall.now)
    for seconds, nodes in stretches:
        for _ in range(seconds * 4):
            for node in nodes:
                clock.pulse(node)
            wall.now += 0.25
    return clock


def test_the_clock_runs_while_every_node_does():
    clock = clock_after((10, "ab"))
    assert (clock.now(), clock.take_longest_stop()) == (10, 0)


@pytest.mark.parametrize("running", ["a", "b", ""])
def test_the_clock_stands_still_while_any_node_is_frozen(running):
    clock = clock_after((3, "ab"), (20, running), (2, "ab"))
    assert clock.now() == pytest.approx(5, abs=0.5)
    assert clock.take_longest_stop() == pytest.approx(20, abs=0.5)
    assert clock.take_longest_stop() == 0


@pytest.mark.parametrize("readings", [[0, 30], [0, 61]])
def test_a_link_waits_by_its_clock(readings):
    ours, theirs = socket.socketpair()
    times = iter(readings)

    def clock():
        now = next(times)
        if now == 30:
            theirs.sendall(b"answer\n")
        return now

    with ours, theirs:
        if readings[-1] > 60:
            with pytest.raises(TimeoutError):
                exchange(ours, b"question\n", 60, clock)
        else:
            assert exchange(ours, b"question\n", 60, clock) == b"answer\n"


@pytest.mark.parametrize("piece_bytes", [1, 7, 100])
def test_a_call_arrives_whole_in_pieces_of_any_size(piece_bytes):
    ours, theirs = socket.socketpair()
    with ours, theirs, theirs.makefile("rwb") as line:
        agent = threading.Thread(target=answer, args=(SimpleNamespace(echo=str), line, line))
        agent.start()
        link = Link("node", lambda: ours, 10, piece_bytes=piece_bytes)
        assert [link.call("echo", each) for each in ("a+ +\n", "")] == ["a+ +\n", ""]
        ours.shutdown(socket.SHUT_WR)
        agent.join()


def test_a_link_carries_more_than_a_socket_holds():
    ours, theirs = socket.socketpair()
    line = b"x" * (4 * MIB) + b"\n"
    with ours, theirs, theirs.makefile("rb") as requests:
        threading.Thread(target=lambda: theirs.sendall(requests.readline())).start()
        assert exchange(ours, line, 600) == line


@pytest.mark.parametrize(
    ("free", "inodes", "was_reached"),
    [
        ([900, 600, 300, 900], [9000] * 4, True),
        ([900] * 4, [9000, 5000, 1000, 9000], True),
        ([90, 89, 88, 90], [9000] * 4, False),
        ([90_000, 10_000, 10_000, 90_000], [9000] * 4, False),
    ],
)
def test_a_disk_that_fills_between_two_looks_is_noticed(monkeypatch, free, inodes, was_reached):
    figures = (
        SimpleNamespace(f_blocks=10**6, f_frsize=MIB, f_bavail=a, f_files=10**6, f_favail=b)
        for a, b in zip(free, inodes, strict=True)
    )
    monkeypatch.setattr(limits.os, "statvfs", lambda _: next(figures))
    gauge = limits.LowWater(Path())
    for _ in free[1:]:
        gauge.look()
    assert gauge.was_reached == was_reached


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="the runner needs Linux")
@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_a_closed_connection_is_found_by_its_plain_address(host):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if family == socket.AF_INET6 and not Path("/proc/net/tcp6").exists():
        pytest.skip("there is no IPv6")
    with socket.socket(family) as server:
        server.bind((host, 0))
        server.listen()
        port = server.getsockname()[1]
        with socket.create_connection(("127.0.0.1", port)) as client:
            server.accept()[0].close()
            client.recv(1)
    own = [each for each in closed_connections() if each["port"] == port]
    assert [each["peer_host"] for each in own] == ["127.0.0.1"]
    reset_connections(own)
    with socket.socket(family) as again:
        again.bind((host, port))


def test_qemu_tells_its_guest_of_a_full_host_disk():
    machine = Machine("server", MIB, [], Path("/work/guests"), Path("/work/guests/disk"), 0)
    command = Qemu("x86_64").command(machine, 3, [])
    assert "werror=report" in command[command.index("-drive") + 1].split(",")


def test_waiting_for_a_process_ends_with_it_and_is_refused_afterwards():
    with subprocess.Popen(["sleep", "600"]) as child:
        assert await_exit(child.pid, 0.01)
        threading.Timer(0.5, child.kill).start()
        await_exit(child.pid, 600)
        assert not await_exit(child.pid, 600)  # or its caller would spin
