"""Frees the TCP ports that a run's closed connections would hold for another minute.

Without privilege, such a socket in TIME_WAIT can be ended in one way only: its other end connects
again from the same port, gets a stale acknowledgement, and answers with a reset (RFC 1337).
"""

import contextlib
import socket
import struct
from pathlib import Path
from typing import TypedDict

_LISTEN = "0A"
_FIRST_UNPRIVILEGED_PORT = 1024


class Closed(TypedDict):
    """A connection that no process has open any more."""

    host: str
    port: int
    peer_host: str
    peer_port: int
    is_ephemeral: bool  # whether the kernel may have chosen `port`


def closed_connections() -> list[Closed]:
    """Leave out those of ports that a job could not have bound anyway."""
    tables = filter(Path.exists, (Path("/proc/net/tcp"), Path("/proc/net/tcp6")))
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    served = {_address(row[1])[1] for row in rows if row[3] == _LISTEN}
    lowest, highest = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    found = []
    for row in rows:
        (host, port), (peer_host, peer_port), inode = _address(row[1]), _address(row[2]), row[9]
        if inode == "0" and port >= _FIRST_UNPRIVILEGED_PORT and port not in served:
            found.append(
                Closed(
                    host=host,
                    port=port,
                    peer_host=peer_host,
                    peer_port=peer_port,
                    is_ephemeral=lowest <= port <= highest,
                )
            )
    return found


def reset(connections: list[Closed]) -> None:
    """Reset those whose other end was on this node. Binding fails for the rest."""
    for each in connections:
        family = socket.AF_INET6 if ":" in each["host"] else socket.AF_INET
        with contextlib.suppress(OSError), socket.socket(family) as end:
            end.setblocking(False)
            end.bind((each["peer_host"], each["peer_port"]))
            end.connect((each["host"], each["port"]))


def _address(field: str) -> tuple[str, int]:
    digits, _, port = field.partition(":")
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    packed = struct.pack(f"={len(words)}I", *words)
    host = socket.inet_ntop(socket.AF_INET if len(words) == 1 else socket.AF_INET6, packed)
    return host.removeprefix("::ffff:"), int(port, 16)
