"""What a bundle needs beyond `docker run`'s defaults, and whether it has been given that."""

import ctypes
import re
import shutil
import socket
from dataclasses import dataclass, field
from pathlib import Path

_MIB = 2**20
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


@dataclass(frozen=True)
class Needs:
    shared_memory: int = 0  # MiB
    capabilities: list[str] = field(default_factory=list)
    security: list[str] = field(default_factory=list)
    sysctls: dict[str, str] = field(default_factory=dict)
    peers: list[str] = field(default_factory=list)  # further containers, by their host names

    @property
    def flags(self) -> list[str]:
        return [
            *[f"--shm-size={self.shared_memory}m"] * bool(self.shared_memory),
            *(f"--cap-add={name}" for name in self.capabilities),
            *(f"--security-opt={option}" for option in self.security),
            *(f"--sysctl={name}={value}" for name, value in self.sysctls.items()),
        ]

    def missing(self) -> list[str]:
        """The flags that this container lacks."""
        status = Path("/proc/self/status").read_text()
        bounding = int(re.findall(r"CapBnd:\s*(\w+)", status)[0], 16)
        confined = not re.search(r"Seccomp:\s*0", status)
        small = shutil.disk_usage("/dev/shm").total < self.shared_memory * _MIB
        return Needs(
            self.shared_memory * small,
            [name for name in self.capabilities if not bounding >> _CAPABILITY_BITS[name] & 1],
            self.security * confined,
            {name: value for name, value in self.sysctls.items() if _sysctl(name) != value},
        ).flags

    def lacks_peers(self) -> bool:
        """The Compose file names the first node so, and `docker run` does not."""
        return bool(self.peers) and socket.gethostname() != "node0"


def can_copy_between_processes() -> bool:
    """An older Docker's system-call filter forbids it. Copying nothing is enough to find out."""
    return bool(ctypes.CDLL(None).process_vm_readv(0, None, 0, None, 0, 0) == 0)


def has_a_network() -> bool:
    """Docker lists a container's name only if it has an address."""
    return socket.gethostname() in Path("/etc/hosts").read_text().split()


def _sysctl(name: str) -> str:
    file = Path("/proc/sys", *name.split("."))
    return file.read_text().strip() if file.exists() else ""
