"""The keys of `--set`, and the names of environments."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from matrix.environments import ENVIRONMENTS
from matrix.environments.checkpoint import CHECKPOINT_ON, checked_checkpoint_text
from matrix.environments.endian import BYTE_ORDERS, ROOT
from matrix.environments.nfs import MOUNT, checked_mount_options
from matrix.environments.own_site import LAUNCHER, LAUNCHERS
from matrix.errors import unknown
from matrix.model.reproducer import VARIANT
from matrix.mpi.family import IO, IO_COMPONENTS
from matrix.mpi.transport import TRANSPORT, TRANSPORTS


def known_name(kind: str, name: str, known: Iterable[str]) -> str:
    """The name as we spell it, whatever its case and the spaces around it."""
    by_folded = {each.casefold(): each for each in known}
    if (found := by_folded.get(name.strip().casefold())) is None:
        raise unknown(kind, name, by_folded.values())
    return found


def environment_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(known_name("environment", name, ENVIRONMENTS) for name in names)


# Each key, and the check that gives a value as we spell it.
_SETTINGS: dict[str, Callable[[str], str]] = {
    VARIANT: str,  # checked against the reproducer
    IO: lambda value: known_name("I/O component", value, IO_COMPONENTS),
    ROOT: lambda value: known_name("byte order", value, BYTE_ORDERS),
    MOUNT: checked_mount_options,
    TRANSPORT: lambda value: known_name(TRANSPORT, value, TRANSPORTS),
    LAUNCHER: lambda value: known_name(LAUNCHER, value, LAUNCHERS),
    CHECKPOINT_ON: checked_checkpoint_text,
}


def checked_settings(
    given: Mapping[str, Sequence[str]], split: bool = False
) -> dict[str, tuple[str, ...]]:
    """`split` is for the command line, where commas part the values."""
    settings: dict[str, tuple[str, ...]] = {}
    for written, texts in given.items():
        key = known_name("setting", written, _SETTINGS)
        parted = split and key != CHECKPOINT_ON
        values = [value for text in texts for value in (text.split(",") if parted else [text])]
        settings[key] = (*settings.get(key, ()), *map(_SETTINGS[key], values))
    return settings


def applies(key: str, environment: str) -> bool:
    """A key that belongs to some environments is left out of the others' cells."""
    owners = [name for name, each in ENVIRONMENTS.items() if key in each.settings]
    return not owners or environment in owners
