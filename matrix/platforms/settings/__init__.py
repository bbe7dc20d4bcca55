"""The keys of `--set` that mean something in every environment: one file each."""

from matrix.core.model.reproducer import VARIANT
from matrix.platforms.settings.check import CheckSetting
from matrix.platforms.settings.io import IoSetting
from matrix.platforms.settings.layout import LayoutSetting
from matrix.platforms.settings.setting import Setting
from matrix.platforms.settings.transport import TransportSetting

_ALL = (
    Setting(VARIANT),  # its values are checked against the reproducer
    TransportSetting(),
    IoSetting(),
    CheckSetting(),
    LayoutSetting(),
)
SETTINGS: dict[str, Setting] = {each.key: each for each in _ALL}
