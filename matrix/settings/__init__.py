"""The keys of `--set` that mean something in every environment: one file each."""

from matrix.model.reproducer import VARIANT
from matrix.settings.check import CheckSetting
from matrix.settings.io import IoSetting
from matrix.settings.layout import LayoutSetting
from matrix.settings.setting import Setting
from matrix.settings.transport import TransportSetting

_ALL = (
    Setting(VARIANT),  # its values are checked against the reproducer
    TransportSetting(),
    IoSetting(),
    CheckSetting(),
    LayoutSetting(),
)
SETTINGS: dict[str, Setting] = {each.key: each for each in _ALL}
