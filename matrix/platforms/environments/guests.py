"""Chooses what runs the guests' kernels, and says what that choice costs."""

import re
from dataclasses import dataclass, replace

from matrix.core.errors import HostLacksError, UnavailableError
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext
from matrix.core.model.host import Host
from matrix.core.model.image import ImagePart
from matrix.core.protocol.cluster import BACKEND_NAMES, BackendName
from matrix.core.protocol.container import MIB
from matrix.platforms.settings.setting import Setting

GUESTS = Setting("guests", BACKEND_NAMES, "back end for guests")

_QEMU_PACKAGES = {"linux/amd64": "qemu-system-x86", "linux/arm64": "qemu-system-arm"}
_QEMU_SLOWDOWN = 10
_EMULATED_HOST_SLOWDOWN = 4  # qemu is then emulated itself
# Its translated code, its own heap, and what it adds for the guest's larger kernel.
_QEMU_MEMORY = 448 * MIB
# Programs are compiled outside the guests, so these flags can ask for more than qemu emulates.
_BEYOND_QEMU = re.compile(r"-m(?:arch|cpu)=native|-mavx512\w+|-march=x86-64-v4")


@dataclass(frozen=True)
class BackendNeeds:
    """These are the things that one back end needs, on one host."""

    name: BackendName
    image_part: ImagePart
    slowdown: int = 1
    memory: int = 0  # bytes for each guest, besides the guest's own


_UML = BackendNeeds("uml", ImagePart("uml", ("user-mode-linux",), "uml.sh", ("uml-xstate.c",)))


def backend_for(context: CellContext) -> BackendNeeds:
    """Raise UnavailableError if the back end cannot run the cell here."""
    cell, host = context.cell, context.host
    named = _named(cell, host)
    if named == "uml" and not _can_run_uml(host):
        raise HostLacksError(
            "User-Mode Linux runs on x86-64 hosts only, and not under emulation;"
            " use --set guests=qemu"
        )
    if named != "qemu" and _can_run_uml(host):
        return _UML
    return qemu_for(cell, host)


def host_with_qemu(cell: Cell, host: Host) -> Host | None:
    """Return the host with qemu as its back end, if User-Mode Linux was only our own choice."""
    if _named(cell, host) or not _can_run_uml(host):
        return None
    return replace(host, guests="qemu")


def _named(cell: Cell, host: Host) -> str:
    return cell.settings.get(GUESTS.key, host.guests)


def _can_run_uml(host: Host) -> bool:
    return host.platform == "linux/amd64" and not host.emulated


def qemu_for(cell: Cell, host: Host) -> BackendNeeds:
    if host.platform not in _QEMU_PACKAGES:
        raise HostLacksError(
            f"guests run on {' and '.join(_QEMU_PACKAGES)}, not on {host.platform}"
        )
    for flag in cell.cflags:
        if _BEYOND_QEMU.fullmatch(flag):
            raise UnavailableError(f"{flag} can give instructions that qemu's guests do not have")
    slowdown = _QEMU_SLOWDOWN
    if host.emulated:
        slowdown *= _EMULATED_HOST_SLOWDOWN
    part = ImagePart(
        "qemu", (_QEMU_PACKAGES[host.platform],), "qemu-kernel.sh", ("initramfs-init",)
    )
    return BackendNeeds("qemu", part, slowdown, _QEMU_MEMORY)
