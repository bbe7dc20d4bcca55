"""Ranks of a named architecture: all of them, or half."""

import re
import tomllib
from dataclasses import replace

from matrix.core.errors import UnavailableError
from matrix.core.model.build import Debian, FromSource
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext, Contribution
from matrix.core.model.host import Ability, Architecture, Layout
from matrix.core.model.reproducer import Language
from matrix.core.paths import CONTAINERS
from matrix.core.protocol.job import Claim
from matrix.platforms.environments.environment import Environment, in_containers
from matrix.platforms.families import FAMILIES
from matrix.platforms.settings import Setting

_ROOT = Setting("root", ("little", "big"), "byte order")


class ArchitectureEnvironment(Environment):
    needs = Ability.IMAGES
    slowdown = 5
    setup_cost = 60
    takes_checkers = False  # unless the architecture is the host's
    no_measures_because = "its ranks may be emulated, and we would then measure the emulator"

    def __init__(self, foreign: Architecture) -> None:
        self.foreign = foreign

    def contribute(self, context: CellContext) -> Contribution:
        cell, layout = context.cell, context.layout
        if layout.foreign and cell.build.is_from_source and cell.language is Language.FORTRAN:
            raise UnavailableError(
                "an MPI's Fortran bindings cannot be configured when cross-compiling"
            )
        named = self.layout(cell)  # which is the same on every host
        own = in_containers(context, _byte_orders(named), self._machines(named))
        if layout.foreign and layout.foreign.emulated:
            # qemu has no process_vm_readv.
            variables = FAMILIES[cell.build.family].without_cross_memory(cell.build)
            variables |= layout.foreign.qemu_variables
            return replace(own, variables=variables, slowdown=self.slowdown)
        return own

    def _machines(self, layout: Layout) -> Claim:
        name, pointer_bytes = self.foreign.name, self.foreign.pointer_bytes
        machine = re.escape(f"{self.foreign.machine} {pointer_bytes}")
        patterns = [f"^{machine}$" if each else "" for each in layout.architectures]
        ranks = "the emulated ranks" if layout.is_mixed else "the ranks"
        says = f"{ranks} are {name} processes, with pointers of {pointer_bytes} bytes"
        return Claim(says=says, fact="machine", match=patterns)


class OneArchitecture(ArchitectureEnvironment):
    default_builds = ("openmpi-4.1.4-debian12", "mpich-4.0.2-debian12")

    def __init__(self, foreign: Architecture) -> None:
        super().__init__(foreign)
        self.name = foreign.environment or foreign.name
        kind = f"{8 * foreign.pointer_bytes}-bit {foreign.name}"
        self.summary = f"every rank is a {kind} process, under qemu if the host cannot run it"

    def layout(self, cell: Cell) -> Layout:
        return Layout(self.nodes, tuple(self.foreign for _ in range(cell.ranks)))

    def contribute(self, context: CellContext) -> Contribution:
        contribution = super().contribute(context)
        exists = isinstance(context.cell.build.origin, Debian | FromSource)
        if context.layout.foreign and not exists:
            raise UnavailableError(
                f"this build has no {self.foreign.name} version; these have one:"
                f" {', '.join(self.default_builds)}, lam-7.1.4-debian12, and builds from source"
            )
        return contribution


class MixedEndian(ArchitectureEnvironment):
    name = "mixed-endian"
    default_builds = ("lam-7.1.4-debian12",)
    settings = (_ROOT,)
    no_scripts_because = "a script compiles each program for one architecture"

    def __init__(self, foreign: Architecture) -> None:
        super().__init__(foreign)
        self.summary = f"one job, with half the ranks native and half {foreign.name} under qemu"

    def layout(self, cell: Cell) -> Layout:
        halves = [None, self.foreign]
        if cell.settings.get(_ROOT.key) == "big":
            halves.reverse()
        return Layout(self.nodes, tuple(halves[n * 2 // cell.ranks] for n in range(cell.ranks)))

    def contribute(self, context: CellContext) -> Contribution:
        contribution = super().contribute(context)
        if context.cell.ranks < 2:
            raise UnavailableError(f"{self.name} needs at least 2 ranks")
        if not context.cell.build.heterogeneous:
            raise UnavailableError(
                "this build does not claim to support mixed jobs;"
                " lam-7.1.4-debian12 and openmpi-4.1.4-hetero do"
            )
        return contribution


def environments_of_architectures(table: str) -> list[Environment]:
    """Return an environment for each architecture in a TOML text, and the mixed one."""
    architectures = [Architecture(name, **entry) for name, entry in tomllib.loads(table).items()]
    big_endian = next(each for each in architectures if each.byte_order == "big")
    return [*map(OneArchitecture, architectures), MixedEndian(big_endian)]


def _byte_orders(layout: Layout) -> Claim:
    orders = [each.byte_order if each else "little" for each in layout.architectures]
    counts = [f"{orders.count(order)} {order}-endian" for order in dict.fromkeys(orders)]
    return Claim(says=f"the ranks are {', then '.join(counts)}", fact="byte_order", match=orders)


ARCHITECTURES = environments_of_architectures(
    (CONTAINERS / "architectures.toml").read_text("utf-8")
)
