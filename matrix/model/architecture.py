from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    """One whose ranks run under qemu."""

    name: str
    triple: str
    debian: str
    qemu: str
    byte_order: str

    @property
    def root(self) -> str:
        """Where an image has this side's files, and in `bin` its commands."""
        return f"/opt/{self.name}"


# Each rank's architecture; None is the host's own.
Sides = list[Architecture | None]
