"""The keys of `--set` that mean something in every environment."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import Protocol

from matrix.core.errors import BrokenError, HostLacksError, UnavailableError, UsageError, known_name
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext, Contribution, Preload, ProbeStep, fold
from matrix.core.model.host import Ability
from matrix.core.model.image import ImagePart
from matrix.core.model.reproducer import VARIANT, Language
from matrix.core.protocol.job import Claim
from matrix.core.protocol.limits import MAX_NODES, MAX_RANKS, SANITIZER_STATUS
from matrix.core.protocol.placement import spelled
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.family import TRANSPORTS, TransportUnavailableError

CHECK, LAYOUT, TRANSPORT = "check", "layout", "transport"
_TERM = re.compile(r"\s*(?:([1-9][0-9]{0,3})\s*x\s*)?([1-9][0-9]{0,3})\s*", re.IGNORECASE)
_ASAN_OPTIONS = (
    # The program's own first error ends it. The library's errors do not, since some are noise.
    "halt_on_error=0",
    # Otherwise one noisy memcpy would hide the errors of every later one.
    "suppress_equal_pcs=0",
    f"exitcode={SANITIZER_STATUS}",
    "detect_leaks=0",  # every Open MPI leaks
    "detect_odr_violation=0",
    "allocator_may_return_null=1",
    "handle_segv=0:handle_sigbus=0:handle_sigfpe=0",  # a crash is judged as in any other cell
    "print_legend=0",
)
_VALGRIND = (
    *("valgrind", "--quiet", "--vgdb=no", "--error-limit=no", "--num-callers=40"),
    *("--show-leak-kinds=none", "--errors-for-leak-kinds=none", "--child-silent-after-fork=yes"),
)
_CHECKER = Preload("checker.h", "checks the program's MPI calls", folder="checker")


class Inventory(Protocol):
    def __call__(self, command: list[str] | None = None) -> str:
        """Return the output of the command, or of the family's own. A failure gives nothing."""


class Setting:
    """An axis of the grid: a key, the values that it takes, and what each adds."""

    splits_at_commas = True  # on the command line

    def __init__(self, key: str, choices: Iterable[str] = (), noun: str = "") -> None:
        """With no choices, any value is taken. `noun` names a value in an error message."""
        self.key, self.choices, self._noun = key, tuple(choices), noun or key

    def parse(self, value: str) -> str:
        """Return the value as we spell it, or raise UsageError."""
        if self.choices:
            return known_name(self._noun, value, self.choices)
        return value

    def contribute(self, value: str, context: CellContext) -> Contribution:
        """Raise UnavailableError if the value is known not to exist for this cell."""
        return Contribution()

    def check_installed(self, value: str, cell: Cell, inventory: Inventory) -> None:
        """Raise UnavailableError if the installed build turns out to lack the value."""


def describe_transport(settings: Mapping[str, str]) -> str:
    return TRANSPORTS.get(settings.get(TRANSPORT, ""), "the MPI's own choice")


class TransportSetting(Setting):
    def contribute(self, value: str, context: CellContext) -> Contribution:
        build, layout = context.cell.build, context.layout
        if layout.ranks < 2:
            raise UnavailableError("a transport needs at least 2 ranks")
        if layout.verbs_device and value in ("shm", "tcp"):
            raise UnavailableError(f"messages go over verbs here, not over {TRANSPORTS[value]}")
        if value == "openib" and not layout.verbs_device:
            raise UnavailableError("openib needs the verbs device of the environment roce")
        if value == "shm" and layout.has_several_nodes:
            raise UnavailableError("shared memory does not reach a second node")
        if layout.foreign:
            raise UnavailableError(f"no transport can be proved for {layout.foreign.name} ranks")
        family = FAMILIES[build.family]
        if layout.verbs_device:
            selection = family.select_verbs(build, value, layout)
        else:
            selection = family.select_transport(build, value, layout)
        return fold([selection, Contribution(probe_steps=(ProbeStep.shipped("transport"),))])

    def check_installed(self, value: str, cell: Cell, inventory: Inventory) -> None:
        family = FAMILIES[cell.build.family]
        if family.has_transport(value, inventory=""):  # every build of the family has it
            return
        if not inventory():
            raise BrokenError(f"{cell.build.id} does not say which transports it has")
        if not family.has_transport(value, inventory()):
            raise TransportUnavailableError(cell.build, value)


def advice_on_transport(context: CellContext) -> list[str]:
    """For a cell that failed, point out variables that choose only a part of a transport."""
    cell = context.cell
    for transport in () if TRANSPORT in cell.settings else ("ucx", "ofi"):
        with contextlib.suppress(UnavailableError):
            whole = SETTINGS[TRANSPORT].contribute(transport, context).variables.items()
            chosen = [
                name for name, value in whole if cell.variables.get(name) == value == transport
            ]
            if chosen and not whole <= cell.variables.items():
                setting = f"--set {TRANSPORT}={transport}"
                return [f"{chosen[0]} alone may not be enough here; {setting} sets all it needs"]
    return []


class IoSetting(Setting):
    def contribute(self, value: str, context: CellContext) -> Contribution:
        build, title = context.cell.build, value.upper()
        absent = {"none": f"{build.id} has no {title} that can open a file here"}
        claim = Claim(says=f"MPI-IO goes through {title}", fact="io", match=[value], skip=absent)
        return Contribution(
            variables=FAMILIES[build.family].io_variables(build, value),
            probe_steps=(ProbeStep.shipped("io"),),
            claims=(claim,),
        )


def ranks_by_node(value: str) -> list[int]:
    """Read `1+2`, for one rank on one node and two on the next, or `32x2`, for 32 nodes of two."""
    counts: list[int] = []
    for term in value.split("+"):
        found = _TERM.fullmatch(term)
        if not found:
            raise UsageError(
                f"{LAYOUT} takes the ranks on each node, as in 1+2, or NODESxRANKS, as in 32x2;"
                f" not {value!r}"
            )
        counts += [int(found[2])] * int(found[1] or 1)
        if len(counts) > MAX_NODES or sum(counts) > MAX_RANKS:
            raise UsageError(f"a {LAYOUT} may have {MAX_RANKS} ranks on {MAX_NODES} nodes at most")
    return counts


class LayoutSetting(Setting):
    """`inputs/layouts.py` applies it, and the environment's own claims prove it."""

    def parse(self, value: str) -> str:
        return spelled(ranks_by_node(value))


def _asan(context: CellContext) -> Contribution:
    if context.cell.language is Language.PYTHON:
        raise UnavailableError("asan needs a program that is compiled")
    own = Contribution(
        cflags=("-fsanitize=address,undefined", "-fno-omit-frame-pointer"),
        variables={
            "ASAN_OPTIONS": ":".join(_ASAN_OPTIONS),
            "UBSAN_OPTIONS": f"print_stacktrace=1:exitcode={SANITIZER_STATUS}",
        },
        slowdown=2,
    )
    return fold([own, _buffer_checks("asan")])


def _valgrind(context: CellContext) -> Contribution:
    if Ability.IMAGES not in context.host.abilities:
        raise HostLacksError("valgrind can be had in images only")
    own = Contribution(
        rank_prefix=_VALGRIND,
        image_parts=(ImagePart("valgrind", ("valgrind", "libc6-dbg")),),
        variables={"PYTHONMALLOC": "malloc"},
        slowdown=10,
        hides_stacks=True,
    )
    return fold([own, _buffer_checks("valgrind", "-DUNDER_VALGRIND")])


def _buffer_checks(name: str, *cflags: str) -> Contribution:
    purpose = f"asks {name} whether the buffers that are given to MPI calls are large enough"
    headers = ("arguments.h", "buffer_notes.h", "memory_tool.h")
    says = f"{name} knows where a block of memory ends"
    return Contribution(
        preloads=(Preload("buffers.c", purpose, headers, cflags, uses_mpi=True),),
        probe_steps=(ProbeStep.shipped("control"),),
        claims=(Claim(says=says, fact="memory_checker", match=[f"^{name}$"]),),
    )


def _mpi_checker(context: CellContext) -> Contribution:
    if context.cell.build.family == "lam":
        raise UnavailableError("the checker needs an MPI of version 3 or later")
    return Contribution(preloads=(_CHECKER,), slowdown=2)


CHECKERS = {"mpi": _mpi_checker, "asan": _asan, "valgrind": _valgrind}


class CheckSetting(Setting):
    def contribute(self, value: str, context: CellContext) -> Contribution:
        if foreign := context.layout.foreign:
            raise UnavailableError(f"no checker works on {foreign.name} ranks on this host")
        if context.cell.environment == "checkpoint":
            raise UnavailableError("no checker can follow ranks through a checkpoint")
        return fold([CHECKERS[value](context), Contribution(checker=value)])


_ALL = (
    Setting(VARIANT),  # its values are checked against the reproducer
    TransportSetting(TRANSPORT, TRANSPORTS),
    IoSetting("io", ("ompio", "romio"), "I/O component"),
    CheckSetting(CHECK, CHECKERS, "checker"),
    LayoutSetting(LAYOUT),
)
SETTINGS: dict[str, Setting] = {each.key: each for each in _ALL}
