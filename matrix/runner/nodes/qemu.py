"""qemu-system with no KVM: Debian's ordinary kernel on an emulated processor."""

import zlib
from dataclasses import dataclass

from matrix.core.protocol.cluster import BackendName
from matrix.core.protocol.container import MIB
from matrix.runner.nodes.backend import Machine

_BOOT = "/opt/guest"  # see `containers/layers/qemu-kernel.sh`
_KERNEL_MIB = 128  # what this kernel keeps for itself
_TRANSLATED_CODE_MIB = 128
# A panic ends qemu. The rest turns off work that is slow to emulate and protects nothing here.
_PARAMETERS = ("panic=-1", "mitigations=off", "init_on_alloc=0", "nowatchdog", "cryptomgr.notests")


@dataclass(frozen=True)
class Board:
    """A board is the computer that qemu emulates for one architecture."""

    model: str
    processor: str
    parameters: tuple[str, ...]


_BOARDS = {
    # On a busy host the kernel would fail its timer's check, and misjudge the rate of the TSC.
    "x86_64": Board("pc", "max,la57=off", ("console=ttyS0", "no_timer_check", "clocksource=hpet")),
    "aarch64": Board("virt", "neoverse-n1", ("console=ttyAMA0",)),
}


class Qemu:
    """This back end asks nothing of the host's kernel, and is slow at everything."""

    name: BackendName = "qemu"
    disk = "/dev/vda"

    def __init__(self, architecture: str) -> None:
        """`architecture` is the container's, as `uname -m` prints it."""
        self._architecture = architecture

    def card(self, number: int) -> str:
        return f"eth{number}"

    def command(self, machine: Machine, line: int, parameters: list[str]) -> list[str]:
        board = _BOARDS[self._architecture]
        command = [f"qemu-system-{self._architecture}", "-nodefaults", "-no-user-config"]
        command += ["-machine", board.model, "-cpu", board.processor]
        command += ["-accel", f"tcg,tb-size={_TRANSLATED_CODE_MIB}"]
        command += ["-m", f"{machine.memory // MIB + _KERNEL_MIB}M"]
        command += ["-display", "none", "-serial", "stdio", "-no-reboot"]
        command += ["-kernel", f"{_BOOT}/kernel", "-initrd", f"{_BOOT}/initramfs"]
        command += ["-append", " ".join([*board.parameters, *_PARAMETERS, *parameters])]
        command += _folder("root", "/", "readonly=on") + _folder("shared", str(machine.shared))
        command += ["-chardev", f"socket,id=line,fd={line}", "-device", "virtio-serial-pci"]
        command += ["-device", "virtserialport,chardev=line"]
        for number, cable in enumerate(machine.cables):
            card = f"netdev=cable{number},mac={_address(machine.name, number)},host_mtu=9000"
            command += ["-netdev", f"socket,id=cable{number},fd={cable.fileno()}"]
            command += ["-device", f"virtio-net-pci,{card},romfile="]
        if machine.disk:
            # By default, qemu pauses the guest for good when the host's disk is full.
            drive = f"file={machine.disk},format=raw,if=virtio,cache=unsafe,werror=report"
            command += ["-drive", drive]
        return command

    def refusal(self, console: str) -> str:
        return ""


def _folder(tag: str, path: str, *options: str) -> list[str]:
    # Volumes are other devices, whose inode numbers would collide in the guest.
    common = ["local", f"path={path}", f"mount_tag={tag}", "security_model=none", "multidevs=remap"]
    return ["-virtfs", ",".join([*common, *options])]


def _address(guest: str, card: int) -> str:
    """Return a MAC address of the card's own, since qemu gives all guests the same ones."""
    return (b"\x02" + zlib.crc32(guest.encode()).to_bytes(4) + bytes([card])).hex(":")
