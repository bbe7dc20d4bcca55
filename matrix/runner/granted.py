"""Finds out, from inside a bundle, whether `docker run` gave it what its cell needs."""

import ctypes
import re
import shutil
import socket
from pathlib import Path

from matrix.core.protocol.container import HEAD, ContainerSpec

_CAPABILITY_BITS = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
    "SETPCAP": 8,
    "NET_ADMIN": 12,
    "SYS_CHROOT": 18,
    "SYS_PTRACE": 19,
    "SYS_ADMIN": 21,
}


def missing_from(wanted: ContainerSpec) -> ContainerSpec:
    """Return the part of the spec that this container lacks."""
    status, hosts = Path("/proc/self/status").read_text(), Path("/etc/hosts").read_text().split()
    bounding = int(re.findall(r"CapBnd:\s*(\w+)", status)[0], 16)
    held = {name for name, bit in _CAPABILITY_BITS.items() if bounding & (1 << bit)}
    confined = not re.search(r"Seccomp:\s*0", status)
    small = shutil.disk_usage("/dev/shm").total < wanted.shared_memory
    return ContainerSpec(
        shared_memory=wanted.shared_memory if small else 0,
        capabilities=tuple(name for name in wanted.capabilities if name not in held),
        security=wanted.security if confined else (),
        devices=tuple(device for device in wanted.devices if not Path(device).exists()),
        sysctls={name: value for name, value in wanted.sysctls.items() if _sysctl(name) != value},
        extra_hosts={name: at for name, at in wanted.extra_hosts.items() if name not in hosts},
    )


def lacks_peers(wanted: ContainerSpec) -> bool:
    """The Compose file gives the first node its name, and `docker run` does not."""
    return bool(wanted.peers) and socket.gethostname() != HEAD


def can_copy_between_processes() -> bool:
    """Try to copy nothing, which is enough to meet an older Docker's system-call filter."""
    return bool(ctypes.CDLL(None).process_vm_readv(0, None, 0, None, 0, 0) == 0)


def has_a_network() -> bool:
    """Docker lists a container's name only if it has an address."""
    return socket.gethostname() in Path("/etc/hosts").read_text().split()


def _sysctl(name: str) -> str:
    file = Path("/proc/sys", *name.split("."))
    return file.read_text().strip() if file.exists() else ""
