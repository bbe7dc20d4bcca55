"""What surrounds the ranks, and its proof: the table of environments, and their settings."""

from collections.abc import Iterable, Mapping, Sequence

from matrix.core.errors import known_name
from matrix.core.model.cell import Cell
from matrix.platforms.environments.architectures import ARCHITECTURES
from matrix.platforms.environments.checkpoint import Checkpointed
from matrix.platforms.environments.environment import Environment
from matrix.platforms.environments.networks import Lan, Roce
from matrix.platforms.environments.plain import ManyNode, OwnSite, Single, TwoNode
from matrix.platforms.environments.storage import NFS, GlusterFs
from matrix.platforms.settings import SETTINGS, Setting

_ALL = (
    Single(),
    TwoNode(),
    ManyNode(),
    Lan(),
    Roce(),
    *NFS,
    GlusterFs(),
    *ARCHITECTURES,
    Checkpointed(),
    OwnSite(),
)
ENVIRONMENTS: dict[str, Environment] = {each.name: each for each in _ALL}


def environment_with(nodes: int, preferred: str = "") -> str:
    """Return the preferred environment if it has so many nodes, and else the plainest that has."""
    if preferred in ENVIRONMENTS and len(ENVIRONMENTS[preferred].nodes) == nodes:
        return preferred
    return {1: Single.name, 2: TwoNode.name}.get(nodes, ManyNode.name)


def environment_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(known_name("environment", name, ENVIRONMENTS) for name in names)


def all_settings() -> dict[str, Setting]:
    """Return the general settings, and those that belong to an environment."""
    owned = {each.key: each for owner in ENVIRONMENTS.values() for each in owner.settings}
    return SETTINGS | owned


def checked_settings(
    given: Mapping[str, Sequence[str]], split: bool = False
) -> dict[str, tuple[str, ...]]:
    """`split` is for the command line, where commas separate the values."""
    known = all_settings()
    checked: dict[str, tuple[str, ...]] = {}
    for written, values in given.items():
        setting = known[known_name("setting", written, known)]
        if split and setting.splits_at_commas:
            values = [value for text in values for value in text.split(",")]
        checked[setting.key] = (*checked.get(setting.key, ()), *map(setting.parse, values))
    return checked


def settings_in_force(cell: Cell) -> dict[str, str]:
    return ENVIRONMENTS[cell.environment].implied_settings(cell) | cell.settings


def applies(key: str, environment: str) -> bool:
    """A key that belongs to some environments is left out of the others' cells."""
    return key in SETTINGS or any(each.key == key for each in ENVIRONMENTS[environment].settings)
