"""Processor architectures, and how a host runs their programs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from matrix.core.model.host import Host


@dataclass(frozen=True)
class Architecture:
    """An architecture is an entry of `containers/architectures.toml`."""

    name: str
    platform: str  # as Docker names a host of this architecture
    triple: str  # of Debian's cross-compilers
    debian: str
    qemu: str
    byte_order: str
    machine: str  # as `uname -m` prints it
    pointer_bytes: int
    environment: str = ""  # the name of its environment, if that is not its own name
    # Other platforms whose processors run its programs.
    also_runs_on: Sequence[str] = field(default=(), hash=False)
    qemu_variables: Mapping[str, str] = field(default_factory=dict, hash=False)  # for its ranks
    emulated: bool = True

    @property
    def root(self) -> str:
        """Where an image has this architecture's files, and in `bin` its commands."""
        return f"/opt/{self.name}"

    @property
    def starter(self) -> str:
        """The command in /usr/bin that starts one of its programs."""
        return self.qemu if self.emulated else f"start-{self.name}"

    def on(self, host: Host) -> "Architecture | None":
        """Return it as that host runs it, or None if it is the host's own."""
        if host.platform == self.platform:
            return None
        return replace(self, emulated=host.emulated or host.platform not in self.also_runs_on)
