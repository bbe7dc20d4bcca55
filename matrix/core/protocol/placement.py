"""Reads host lists and host files of every family, and deals ranks to the hosts as launchers do."""

import codecs
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from matrix.core.errors import UnavailableError
from matrix.core.protocol.limits import MAX_NODES, MAX_RANKS
from matrix.core.text import plural

# Each stands, in a launcher's command, for the flags that place the ranks.
HOSTS_WITH_SLOTS, HOST_OF_EACH_RANK = "{hosts-with-slots}", "{host-of-each-rank}"
HOSTS_IN_TURN, BARE_HOSTS_IN_TURN = "{hosts-in-turn}", "{bare-hosts-in-turn}"
HOSTS = (HOSTS_WITH_SLOTS, HOST_OF_EACH_RANK, HOSTS_IN_TURN, BARE_HOSTS_IN_TURN)

_THIS_HOST = ("localhost", "localhost.localdomain", "127.0.0.1", "::1")
_COMMENT = re.compile(r"/\*.*?\*/|(?:#|//)[^\n]*", re.DOTALL)
_SLOTS_BY_KEY = re.compile(r"\s(?:slots|count|cpu)\s*=\s*([0-9]{1,9})")
_MOST_SLOTS = re.compile(r"\s(?:max[-_]slots|slots[-_]max)\s*=\s*([0-9]{1,9})")
_SLOTS_BY_PLACE = re.compile(r"[^\s:]+(?:\s*:\s*|\s+)([0-9]{1,9})\b")
_RANKS_HOST = re.compile(r"^\s*rank\s+[0-9]+\s*=\s*(\S+)", re.MULTILINE)
_A_SMALL_JOB = 4

Host = tuple[str, int]  # a name, and its slots


class LayoutError(UnavailableError):
    """The ranks cannot be placed as was asked. `instead` is a layout that can: ranks a node."""

    def __init__(self, message: str, instead: Sequence[int]) -> None:
        super().__init__(message)
        self.instead = tuple(instead)


@dataclass
class HostList:
    """Launchers differ in two things. Hydra takes a list's entries in turn, and goes round again if
    ranks are left. Open MPI adds up a host's entries, fills each host, and shares out the rest.
    """

    hosts: list[Host] = field(default_factory=list)
    in_turn: bool | None = None  # None if the spelling is one that both launchers take

    @property
    def slots(self) -> int:
        return sum(slots for _, slots in self.hosts)

    def with_slots(self, each_node: int) -> "HostList":
        names = dict.fromkeys(name for name, _ in self.hosts)
        return HostList([(name, each_node) for name in names], in_turn=True)

    def deal(self, ranks: int, by_node: bool = False) -> list[str]:
        """Return the host of each rank, and then of each slot that is left."""
        length = max(ranks, min(self.slots, MAX_RANKS))
        if self.in_turn and not by_node:
            turns = (itertools.repeat(*host) for host in itertools.cycle(self.hosts))
            return list(itertools.islice(itertools.chain.from_iterable(turns), length))
        slots: Counter[str] = Counter()
        for name, count in self.hosts:
            slots[name] += count
        surplus = shares(max(ranks - self.slots, 0), len(slots))
        slots.update(dict(zip(slots, surplus, strict=True)))
        dealt = slots.elements()
        if by_node:
            dealt = (name for turn in range(length) for name in slots if turn < slots[name])
        return list(itertools.islice(dealt, length))


def text_of(content: bytes) -> str:
    """Decode a file of a launcher's. The driver's decoder needs more than the standard library."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def hosts_in_list(text: str) -> list[Host]:
    return _hosts(text.split(","))


def hosts_in_ranges(text: str) -> list[str]:
    """Return the names in a list such as `a,node[01-04,7]`, up to one past our limit."""
    names: list[str] = []
    for entry in re.findall(r"(?:\[[^\]]*\]|[^,\s\[])+", text):
        pieces = re.split(r"\[([^\]]*)\]", entry)
        choices = [_numbers_in(each) if at % 2 else [each] for at, each in enumerate(pieces)]
        room = MAX_RANKS + 1 - len(names)
        names += map("".join, itertools.islice(itertools.product(*choices), room))
    return names


def _numbers_in(spans: str) -> list[str]:
    numbers = (
        str(number).zfill(len(first))
        for first, last in re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", spans)
        for number in range(int(first), int(last or first) + 1)
    )
    return list(itertools.islice(numbers, MAX_RANKS + 1))


def entries_in_file(content: bytes) -> list[str]:
    return _COMMENT.sub("", text_of(content)).splitlines()


def hosts_in_file(content: bytes) -> HostList:
    text = "\n".join(entries_in_file(content))
    in_turn = None
    if _SLOTS_BY_KEY.search(text):
        in_turn = False
    elif re.search(":[0-9]", text):
        in_turn = True
    return HostList(_hosts(text.splitlines()), in_turn)


def hosts_in_rank_file(content: bytes) -> list[str]:
    return [name for name, _ in _hosts(_RANKS_HOST.findall(text_of(content)))]


def _hosts(entries: Sequence[str]) -> list[Host]:
    hosts = []
    for entry in filter(None, map(str.strip, entries)):
        name = entry.split()[0].lower().rpartition("@")[2]
        name = name if name in _THIS_HOST else name.partition(":")[0]
        found = _SLOTS_BY_KEY.search(entry) or _MOST_SLOTS.search(entry)
        found = found or _SLOTS_BY_PLACE.match(entry)
        hosts.append(("localhost" if name in _THIS_HOST else name, int(found[1]) if found else 1))
    left_out = {name[1:] for name, _ in hosts if name.startswith("^")}
    return [(name, slots) for name, slots in hosts if slots and name.lstrip("^") not in left_out]


def with_our_hosts(entries: Sequence[str], ours: Mapping[str, str]) -> list[str]:
    """Return the entries of the hosts that have a node, with its name in place of theirs."""
    return [
        re.sub(r"^(?:::1|[^\s:]+)", ours[name], entry.strip())
        for entry in entries
        for name, _ in _hosts([entry])
        if name in ours
    ]


def numbered(hosts: Sequence[str], ours: list[str], this_host: str) -> list[int]:
    """Return a node for each host. Other names than ours get the nodes in order of first use."""
    names = [ours[0] if host in ("localhost", this_host) else host for host in hosts]
    order = ours if set(names) <= set(ours) else list(dict.fromkeys(names))
    return [order.index(name) for name in names]


def shares(ranks: int, nodes: int) -> list[int]:
    """Divide ranks evenly. The first nodes get those that are left over."""
    return [ranks // nodes + (node < ranks % nodes) for node in range(nodes)]


def in_blocks(ranks: int, nodes: int) -> list[int]:
    """Return each rank's node, where nothing asks for a layout."""
    return [rank * nodes // ranks for rank in range(ranks)]


def ranks_on_each(nodes: Sequence[int]) -> list[int]:
    return list(Counter(nodes).values())


def check_size(ranks: int, nodes: int) -> None:
    """Raise LayoutError for a job that no cell can have."""
    smaller = shares(_A_SMALL_JOB, min(nodes, 2))
    if ranks > MAX_RANKS:
        raise LayoutError(f"{ranks} ranks are asked for, and the limit is {MAX_RANKS}", smaller)
    if nodes > MAX_NODES:
        raise LayoutError(f"{nodes} nodes are asked for, and the limit is {MAX_NODES}", smaller)


def other_nodes(counts: Sequence[int], available: int) -> LayoutError:
    asked = plural(len(counts), "node")
    return LayoutError(f"the layout has {asked}, and the environment has {available}", counts)


def spelled(counts: Sequence[int]) -> str:
    """Return the value of `--set layout` for so many ranks on each node."""
    runs = [(len(list(run)), ranks) for ranks, run in itertools.groupby(counts)]
    return "+".join(f"{n}x{ranks}" if n > 2 else "+".join([str(ranks)] * n) for n, ranks in runs)


def placed(start: list[str], hosts: Sequence[str]) -> list[str]:
    """Fill in a launcher's command, so that it starts each rank on its host."""
    command = []
    for word in start:
        if word in (HOSTS_WITH_SLOTS, HOST_OF_EACH_RANK):
            command += _by_slots(hosts, has_counts=word == HOSTS_WITH_SLOTS)
        elif word in (HOSTS_IN_TURN, BARE_HOSTS_IN_TURN):
            command += _in_turn(hosts, has_counts=word == HOSTS_IN_TURN)
        else:
            command.append(word)
    return command


def _by_slots(hosts: Sequence[str], has_counts: bool) -> list[str]:
    slots = HostList(list(Counter(hosts).items()))
    listed = ",".join([f"{name}:{n}" for name, n in slots.hosts] if has_counts else hosts)
    # Its other mappers start with the launcher's own node, wherever the list has it.
    if hosts[0] == min(hosts):
        if slots.deal(len(hosts)) == list(hosts):
            return ["--host", listed]
        if slots.deal(len(hosts), by_node=True) == list(hosts):
            return ["--host", listed, "--map-by", "node"]
    return ["--host", ",".join(hosts), "--map-by", "seq"]


def _in_turn(hosts: Sequence[str], has_counts: bool) -> list[str]:
    """Name each host once if that will do, since Hydra starts a proxy for every entry."""
    runs = [(name, len(list(run))) for name, run in itertools.groupby(hosts)]
    once = HostList(runs[: len(set(hosts))], in_turn=True)
    evenly = once.with_slots(runs[0][1])
    if evenly.deal(len(hosts))[: len(hosts)] == list(hosts):
        return ["-hosts", ",".join(name for name, _ in evenly.hosts), "-ppn", str(runs[0][1])]
    if not has_counts:
        return ["-hosts", ",".join(hosts), "-ppn", "1"]
    if once.deal(len(hosts)) == list(hosts):
        runs = once.hosts
    return ["-hosts", ",".join(f"{name}:{count}" for name, count in runs)]
