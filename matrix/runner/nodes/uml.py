"""User-Mode Linux: a kernel that is an x86-64 program, and traces its own processes."""

import re

from matrix.core.protocol.cluster import BackendName
from matrix.core.protocol.container import MIB
from matrix.runner.nodes.backend import Machine
from matrix.runner.tools import TOOLS_HERE

_PRELOAD = "/usr/lib/uml/xstate.so"  # see `containers/helpers/uml-xstate.c`
# What the kernel prints when it may not trace a process, or cannot steer one that it traces.
_CANNOT_TRACE = re.compile(
    r".*(?:ptrace.*(?:[Ff]ail|not permitted|errno)|check_(?:ptrace|sysemu) ?:|wait_stub_done :).*"
)


class UserModeLinux:
    """This back end runs programs at the host's speed, but their system calls slowly."""

    name: BackendName = "uml"
    disk = "/dev/ubda"

    def card(self, number: int) -> str:
        return f"vec{number}"

    def command(self, machine: Machine, line: int, parameters: list[str]) -> list[str]:
        # Each system call is a round trip between two host processes: far quicker on one core.
        command = ["taskset", "--cpu-list", str(machine.core)]
        # TMPDIR holds its memory.
        command += ["env", "TMPDIR=/tmp", f"LD_PRELOAD={_PRELOAD}", "linux.uml"]
        command += [f"mem={machine.memory // MIB}M"]
        command += [f"uml_dir={machine.folder}", f"umid={machine.name}"]
        command += ["root=/dev/root", "rootfstype=hostfs", "rootflags=/", "ro"]
        command += ["con=null", "con0=null,fd:1", "ssl=null", f"ssl0=fd:{line}"]
        for number, cable in enumerate(machine.cables):
            command.append(f"{self.card(number)}:transport=fd,fd={cable.fileno()},mtu=9000")
        if machine.disk:
            command.append(f"ubda={machine.disk}")
        return [*command, f"init={TOOLS_HERE}/guests/init", *parameters]

    def refusal(self, console: str) -> str:
        found = _CANNOT_TRACE.search(console)
        if not found:
            return ""
        return (
            f"User-Mode Linux cannot trace processes on this host ({found[0].strip()});"
            " --set guests=qemu or MPI_MATRIX_GUESTS=qemu needs no tracing"
        )
