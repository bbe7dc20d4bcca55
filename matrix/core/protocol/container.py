"""What a cell's containers need, stated once and rendered for the SDK, `docker run` and Compose."""

from dataclasses import dataclass, field

from matrix.core.protocol.limits import MAX_PROCESSES

USER = "mpi"  # whom cells run as in a container
ROOT = "root"
HEAD = "node0"  # the host name of the container in which the runner is
TOOLS = "/opt/mpi-matrix"
WORK = "/work"
START_SCRIPT = "matrix/runner/start.py"  # within the tools folder
# A Python that conda brings comes first on PATH, and may be too old for the runner.
START = ["/usr/bin/python3", "-I", "-S", f"{TOOLS}/{START_SCRIPT}"]
MIB = 2**20


@dataclass(frozen=True)
class ContainerSpec:
    """A container spec says what each container of a cell needs beyond an image."""

    memory: int = 0  # bytes
    shared_memory: int = 0  # bytes; 0 leaves Docker's default
    as_root: bool = False  # the runner then drops root itself
    capabilities: tuple[str, ...] = ()
    security: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    sysctls: dict[str, str] = field(default_factory=dict)
    extra_hosts: dict[str, str] = field(default_factory=dict)
    volumes: tuple[str, ...] = ()  # folders that must not be on the image's overlay
    tmpfs: tuple[str, ...] = ()  # folders that must be writable where the image is not
    peers: tuple[str, ...] = ()  # further containers, by their host names
    no_network: bool = False  # the nodes bring a network of their own

    @property
    def user(self) -> str:
        return ROOT if self.as_root else USER

    def joined(self, other: "ContainerSpec") -> "ContainerSpec":
        """Return a spec that meets the needs of both."""
        return ContainerSpec(
            memory=max(self.memory, other.memory),
            shared_memory=max(self.shared_memory, other.shared_memory),
            as_root=self.as_root or other.as_root,
            capabilities=_union(self.capabilities, other.capabilities),
            security=_union(self.security, other.security),
            devices=_union(self.devices, other.devices),
            sysctls=self.sysctls | other.sysctls,
            extra_hosts=self.extra_hosts | other.extra_hosts,
            volumes=_union(self.volumes, other.volumes),
            tmpfs=_union(self.tmpfs, other.tmpfs),
            peers=_union(self.peers, other.peers),
            no_network=self.no_network or other.no_network,
        )

    def sdk_arguments(self) -> dict[str, object]:
        """Return arguments for the Docker SDK's `create_host_config`."""
        return {
            "mem_limit": self.memory,
            "memswap_limit": self.memory,
            "pids_limit": MAX_PROCESSES,
            "shm_size": self.shared_memory or None,
            "cap_add": list(self.capabilities),
            "security_opt": list(self.security),
            "devices": list(self.devices),
            "sysctls": self.sysctls,
            "extra_hosts": self.extra_hosts,
        }

    def flags(self) -> list[str]:
        """Return flags for `docker run`. Limits are left to whoever runs a bundle."""
        flags = []
        if self.shared_memory:
            flags.append(f"--shm-size={self.shared_memory // MIB}m")
        flags += [f"--cap-add={name}" for name in self.capabilities]
        flags += [f"--security-opt={option}" for option in self.security]
        flags += [f"--device={device}" for device in self.devices]
        flags += [f"--sysctl={name}={value}" for name, value in self.sysctls.items()]
        flags += [f"--add-host={name}:{address}" for name, address in self.extra_hosts.items()]
        return flags

    def compose_keys(self) -> dict[str, object]:
        """Return the keys of a Compose service that say what `flags` says."""
        keys: dict[str, object] = {
            "shm_size": f"{self.shared_memory // MIB}m" if self.shared_memory else None,
            "cap_add": self.capabilities,
            "security_opt": self.security,
            "devices": self.devices,
            "sysctls": self.sysctls,
            "extra_hosts": self.extra_hosts,
        }
        return {key: value for key, value in keys.items() if value}


def _union(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(first + second))
