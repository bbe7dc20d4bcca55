"""Reads an `mpiexec` line of any family, places its ranks, and words it for one launcher."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from matrix.core.protocol.placement import (
    HostList,
    LayoutError,
    check_size,
    hosts_in_file,
    hosts_in_list,
    hosts_in_rank_file,
    in_blocks,
    numbered,
    other_nodes,
    placed,
    ranks_on_each,
    shares,
    spelled,
)

_ANY_LAUNCHER = re.compile(r"mpi(?:run|exec)(?:[._-]\w+)?|(?:orte|prte|osh|s|ap|js|ib|l|p)run")
SHELLS = r"(?:ba|da|k|z|t?c)?sh"
# These start the command that follows them, which may be a launcher.
WRAPPERS = r"timeout|time|env|nice|nohup|stdbuf|taskset|numactl|perf|strace|flock"
# These are the ones that a script finds on its PATH.
LAUNCHER_NAMES = (
    *("mpiexec", "mpirun", "orterun", "mpiexec.hydra"),
    *("mpiexec.mpich", "mpirun.mpich", "mpiexec.openmpi", "mpirun.openmpi"),
)
# Flags are named without their dashes. With each of these goes its `HostList.in_turn`.
HOST_LISTS = {"host": None, "H": False, "hosts": True, "hostlist": True}
HOST_FILES = {"hostfile": None, "machinefile": None, "default-hostfile": False}
HOST_FILES |= {"f": True, "machine": True}
# These mean the same in every family that has them.
_COUNT = ("n", "np", "c")
_FOLDER = ("wdir", "wd")
_LABEL = ("tag-output", "prepend-rank", "l")
_EACH_NODE = ("ppn", "N", "npernode", "perhost", "grr")
_SHORTHANDS = {
    "pernode": ("-N", "1"),
    "rr": ("-ppn", "1"),
    "bynode": ("--map-by", "node"),
    "byslot": ("--map-by", "slot"),
}
_MAPPING = re.compile(
    r"(?P<by>slot|node|seq|ppr:(?P<each>[1-9][0-9]{0,8}):(?P<per>node|socket|package|numa))?"
    r"(?::oversubscribe)?(?P<rest>[:,].*)?",
    re.IGNORECASE,
)
# With one of these, the launcher may rightly put a rank elsewhere than we would.
_OWN_MAPPINGS = ("map-by", "rank-by", "npersocket", "rankfile", "rf", "nolocal", "no-local")
_MAPPING_VARIABLE = re.compile(r"_MCA_(?:rmaps(?!.*(?:oversubscribe|verbose))|mapby|rankby)")
_CORES_A_RANK = re.compile(r"\bPE=|cpus-per-", re.IGNORECASE)
# They ask for what every launch of ours has, and take so many values.
_GIVEN = dict.fromkeys(["oversubscribe", "allow-run-as-root", "genvall", "envall"], 0)
_GIVEN |= {"use-hwthread-cpus": 0, "genvlist": 1, "envlist": 1}
# Launchers read these variables as if the line had the flag.
_PLACING_VARIABLES = {
    "HYDRA_HOST_FILE": "-f",
    "I_MPI_HYDRA_HOST_FILE": "-f",
    "I_MPI_PERHOST": "-ppn",
    "OMPI_MCA_orte_default_hostfile": "--default-hostfile",
    "PRTE_MCA_prte_default_hostfile": "--default-hostfile",
}
# These flags, parameters and variables choose how a launcher reaches other nodes.
_REMOTE_SHELL = re.compile(
    r"(?:launcher|bootstrap)(?:-exec)?"
    r"|(?:(?:OMPI|PRTE)_MCA_)?(?:plm|pls|orte)_[rs]sh_(?:agent|args)"
    r"|(?:I_MPI_)?HYDRA_(?:LAUNCHER|BOOTSTRAP)(?:_EXEC)?(?:_EXTRA_ARGS)?"
)
_RANK_FILE = re.compile(r"(?:rankfile|rf) (.+)|map-?by rankfile\S*:file=([^:]+).*", re.IGNORECASE)
_NUMBERED_HOST = re.compile(r"(?:node|\+n)([0-9]{1,9})")
# Questions to the launcher, and the call by which an MPICH process alone gets itself a launcher.
_NOT_A_LAUNCH = ("version", "V", "help", "h", "info", "pmi_args")
ReadFile = Callable[[str], bytes | None]


class LauncherForm(TypedDict):
    """How one family's launcher is told to start any number of ranks."""

    start: list[str]  # what comes before the user's flags
    node_names: list[str]  # none if the launcher is to get the user's own hosts
    allocation: list[int]  # the node of each slot, if #SBATCH lines or `--set layout` give slots
    stands_in: bool  # the allocation is also for a launch whose own layout we cannot give
    spread: int  # with no allocation, a launch that names no hosts is dealt to so many nodes
    in_turn: bool  # see `HostList`
    export: list[str]  # gives the ranks a variable, with {name} and {value}
    export_reaches_all: bool  # in the first section, it is for the ranks of the others too
    parameter_flags: dict[str, str]  # each sets the variable whose name begins so
    displaced: dict[str, list[str]]  # a variable -> our flag that would outrank it
    label: list[str]  # puts the rank before each line of output
    own: dict[str, int]  # its other flags, and how many values each takes
    foreign: dict[str, int]  # those of all families. Its own go first


class LineError(Exception):
    """A launcher's line cannot be read."""


class ForeignFlagError(Exception):
    """The flag in the message is another family's, and has no equivalent."""


@dataclass
class Section:
    """One program of a line, between its colons."""

    count: int = 0  # 0 if the line does not say
    flags: list[list[str]] = field(default_factory=list)  # each with its values
    variables: dict[str, str] = field(default_factory=dict)
    folder: str = ""
    program: list[str] = field(default_factory=list)
    hosts: HostList = field(default_factory=HostList)
    host_file: str = ""


@dataclass
class LauncherLine:
    sections: list[Section]
    timeout: int = 0
    each_node: int = 0
    mapping: str = ""  # "node" or "seq"
    variables: Mapping[str, str] = field(default_factory=dict)  # the launcher's own
    parameters: dict[str, str] = field(default_factory=dict)  # as variables, from such as --mca
    # `place` gives these: the node of each rank and then of each spare slot, and warnings.
    nodes: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ranks(self) -> int:
        return sum(section.count for section in self.sections)

    @property
    def asks_for_nodes(self) -> bool:
        return bool(self.each_node) or any(s.hosts.hosts or s.host_file for s in self.sections)

    @property
    def rank_file(self) -> str:
        return "".join(map(_rank_file_in, self.sections[0].flags))

    @property
    def has_own_mapping(self) -> bool:
        flags = (flag[0].lstrip("-") for section in self.sections for flag in section.flags)
        given = {**self.variables, **self.parameters}
        names = [name for name, value in given.items() if value.lower() != ":oversubscribe"]
        return any(f in _OWN_MAPPINGS for f in flags) or any(map(_MAPPING_VARIABLE.search, names))

    def drop_rank_file(self) -> None:
        self.sections[0].flags = [f for f in self.sections[0].flags if not _rank_file_in(f)]

    def given_to(self, section: Section) -> dict[str, str]:
        """Return the variables that the user has set for a section's ranks, in any way."""
        return {**self.variables, **section.variables, **self.parameters}


def _rank_file_in(flag: list[str]) -> str:
    found = _RANK_FILE.fullmatch(" ".join(flag).lstrip("-"))
    return found[1] or found[2] if found else ""


def take_launcher_timeout(variables: dict[str, str]) -> int:
    """Remove and return the launcher's own limit, which would end a job before we had stacks."""
    seconds = variables.pop("MPIEXEC_TIMEOUT", "").strip()
    return int(seconds) if seconds.isdecimal() else 0


def is_ours_to_say(variable: str) -> bool:
    """On our own nodes, we name the hosts and the way to them."""
    return variable in _PLACING_VARIABLES or bool(_REMOTE_SHELL.fullmatch(variable))


def remote_shell_notes(names: Iterable[str]) -> list[str]:
    chosen = (name for name in names if _REMOTE_SHELL.fullmatch(name.lstrip("-")))
    return [
        f"{name} was left out, since only our remote shell reaches our nodes" for name in chosen
    ]


def names_a_launcher(word: str) -> bool:
    return bool(_ANY_LAUNCHER.fullmatch(word.rpartition("/")[2]))


def is_a_launch(words: Sequence[str]) -> bool:
    """Say whether a command starts a job, on any cluster. The launcher may stand behind `time`."""
    if not words or words[0] in ("echo", "printf", "which", "type", "command", "man", "ls"):
        return False
    launcher = next((at for at, word in enumerate(words) if names_a_launcher(word)), len(words))
    return any(not word.startswith("-") for word in words[launcher + 1 :])


def question_in(words: list[str]) -> list[str] | None:
    """Return the words for the family's own launcher, if the line is no launch."""
    if all(word.startswith("-") for word in words):
        words = [word for word in words if word.lstrip("-") in _NOT_A_LAUNCH] or words
    return words if not words or words[0].lstrip("-") in _NOT_A_LAUNCH else None


def read_line(
    words: Sequence[str],
    form: LauncherForm,
    is_a_program: Callable[[str], bool],
    variables: Mapping[str, str],
) -> LauncherLine:
    """`is_a_program` tells where the values of a flag end, if no family is known to have it.

    `variables` are the launcher's.
    """
    line = _Reader(list(words), form, is_a_program).read()
    line.variables = variables
    for name, flag in _PLACING_VARIABLES.items():
        value, first = variables.get(name, ""), line.sections[0]
        if flag == "-ppn":
            line.each_node = line.each_node or (int(value) if _is_a_count(value) else 0)
        elif value and not any(s.hosts.hosts or s.host_file for s in line.sections):
            first.host_file, first.hosts.in_turn = value, HOST_FILES[flag.lstrip("-")]
    return line


def command_for(line: LauncherLine, form: LauncherForm, programs: list[list[str]]) -> list[str]:
    """Return the launcher's command, in which `programs` stand for those of the sections."""
    command = placed(form["start"], [form["node_names"][node] for node in line.nodes])
    for flag in line.sections[0].flags:
        command = _without(command, flag)
        if _CORES_A_RANK.search(" ".join(flag)):  # which binds the ranks
            command = _without(command, ["--bind-to", "none"])
    for name, value in {**line.variables, **line.parameters}.items():
        if name in form["displaced"]:
            command = _without(command, form["displaced"][name])
        elif _MAPPING_VARIABLE.search(name) and _CORES_A_RANK.search(value):
            command = _without(command, ["--bind-to", "none"])
    for section, program in zip(line.sections, programs, strict=True):
        is_first, own = section is line.sections[0], []
        if not is_first:
            command.append(":")
        command += [word for flag in section.flags for word in flag]
        for name, value in section.variables.items():
            is_local = any(name not in other.variables for other in line.sections)
            if is_first and is_local and form["export_reaches_all"]:
                own.append(f"{name}={value}")
            else:
                command += [word.format(name=name, value=value) for word in form["export"]]
        program = ["env", *own, *program] if own else program
        if section.folder:
            command += ["--wdir", section.folder]
        command += ["-n", str(section.count), *program]
    return command


def _without(command: list[str], flag: list[str]) -> list[str]:
    """Take out our own choice of what the flag sets, since launchers refuse to be told twice."""
    for at, word in enumerate(command):
        is_same = word.startswith("-") and word.lstrip("-") == flag[0].lstrip("-")
        if is_same and command[at + 1 : at + len(flag) - 1] == flag[1:-1]:
            return command[:at] + command[at + len(flag) :]
    return command


def _is_a_count(word: str) -> bool:
    return bool(re.fullmatch(r"0*[1-9][0-9]{0,8}", word))


class _Reader:
    def __init__(
        self, words: list[str], form: LauncherForm, is_a_program: Callable[[str], bool]
    ) -> None:
        self._words, self._form, self._is_a_program = words, form, is_a_program
        self._line = LauncherLine([Section()])
        self._for_all: dict[str, str] = {}

    def read(self) -> LauncherLine:
        line = self._line
        while self._words:
            word, section = self._words.pop(0), line.sections[-1]
            if word == ":":
                line.sections.append(Section())
            elif section.program or not word.startswith("-"):
                section.program.append(word)
            elif word != "--":
                self._read_flag(word, section)
        for section in line.sections:
            section.variables = self._for_all | section.variables
        return line

    def _read_flag(self, typed: str, section: Section) -> None:
        flag, joined, value = typed.partition("=")
        name = flag.lstrip("-")
        if joined:
            self._words.insert(0, value)
        if name in _COUNT:
            section.count = self._number(flag)
        elif name in ("x", "env", "genv"):
            self._read_variable(flag, section)
        elif name in _FOLDER:
            (section.folder,) = self._values(flag, 1)
        elif name == "timeout":
            self._line.timeout = self._number(flag)
        elif name in _LABEL:
            section.flags.append(self._form["label"])
        elif name in _GIVEN:
            self._values(flag, _GIVEN[name])
        elif name in _SHORTHANDS:
            self._words[:0] = _SHORTHANDS[name]
        elif self._read_remote_shell(flag) or self._read_placement(flag, section):
            return
        elif name in self._form["own"]:
            values = self._values(flag, self._form["own"][name])
            section.flags.append([flag, *values])
            if prefix := self._form["parameter_flags"].get(name):
                self._line.parameters[prefix + values[0]] = values[1]
        elif name in self._form["foreign"]:
            raise ForeignFlagError(flag)
        elif joined:
            self._words.pop(0)
            section.flags.append([typed])
        else:
            section.flags.append([flag, *self._values_before_a_program()])

    def _read_variable(self, flag: str, section: Section) -> None:
        (word,) = self._values(flag, 1)
        name, joined, value = word.partition("=")
        kind = flag.lstrip("-")
        if not joined and kind == "x":  # the ranks get all of the launcher's variables anyway
            return
        if not joined:
            (value,) = self._values(flag, 1)
        # A launcher that has -x decides how far it reaches.
        reaches_all = self._form["export_reaches_all"] or "-x" not in self._form["export"]
        is_first = section is self._line.sections[0]
        is_for_all = kind == "genv" or (kind == "x" and is_first and reaches_all)
        (self._for_all if is_for_all else section.variables)[name] = value

    def _read_remote_shell(self, flag: str) -> bool:
        """Return whether the flag would replace our remote shell. It is then left out."""
        is_parameter, nodes = flag.endswith("mca"), len(self._form["node_names"])
        notes = remote_shell_notes(self._words[:1] if is_parameter else [flag])
        if not notes or not nodes or (nodes == 1 and self._words[:1] == ["fork"]):
            return False
        self._values(flag, 2 if is_parameter else 1)
        self._line.notes += notes
        return True

    def _read_placement(self, flag: str, section: Section) -> bool:
        """Return whether the flag says only where ranks go. We then word that ourselves."""
        name, line = flag.lstrip("-"), self._line
        value = self._words[0] if self._words else ""
        mapping = _MAPPING.fullmatch(value) if name in ("map-by", "rank-by") else None
        if name in _EACH_NODE:
            line.each_node = self._number(flag)
        elif name in HOST_LISTS:
            section.hosts.hosts += hosts_in_list(*self._values(flag, 1))
            section.hosts.in_turn = HOST_LISTS[name]
        elif name in HOST_FILES:
            (section.host_file,) = self._values(flag, 1)
            section.hosts.in_turn = HOST_FILES[name]
        elif mapping:
            by = (mapping["by"] or "").lower()
            line.each_node = int(mapping["each"] or line.each_node)
            line.mapping = by if by in ("node", "seq") else line.mapping
            if mapping["rest"] or (mapping["per"] or "node").lower() != "node":
                return False
            self._values(flag, 1)
        else:
            return False
        if not self._form["node_names"]:
            section.flags.append([flag, value])
        return True

    def _values(self, flag: str, count: int) -> list[str]:
        if len(self._words) < count:
            raise LineError(f"{flag} lacks its value")
        return [self._words.pop(0) for _ in range(count)]

    def _number(self, flag: str) -> int:
        (word,) = self._values(flag, 1)
        if not _is_a_count(word):
            raise LineError(f"{flag} takes a number above 0, and was given {word!r}")
        return int(word)

    def _values_before_a_program(self) -> list[str]:
        values = []
        while self._words and not self._words[0].startswith("-"):
            if self._is_a_program(self._words[0]):
                break
            values.append(self._words.pop(0))
        return values


def place(
    line: LauncherLine, form: LauncherForm, ranks: int, read: ReadFile, this_host: str = ""
) -> None:
    """Give each section its count, and each rank its node. Raise LayoutError if they do not fit.

    A section gets `ranks` if nothing on the line says how many it has.
    """
    try:
        _place(line, form, ranks, read, this_host)
    except LayoutError as error:
        allocation = form["allocation"]
        if not form["stands_in"] or len(allocation) < len(line.sections):
            raise
        if not all(s.count for s in line.sections) or line.ranks > len(allocation):
            counts = shares(len(allocation), len(line.sections))
            for section, count in zip(line.sections, counts, strict=True):
                section.count = count
        line.nodes = allocation
        line.drop_rank_file()
        layout = spelled(ranks_on_each(allocation))
        line.notes.append(f"a launch ran with layout={layout} in place of its own, where {error}")


def _place(
    line: LauncherLine, form: LauncherForm, ranks: int, read: ReadFile, this_host: str
) -> None:
    names = form["node_names"]
    available = max(len(names), 1)
    if names and line.rank_file:
        ranks = _ranks_in_file(line.rank_file, read, ranks, available, this_host)
    lists = [_hosts_of(section, read, ranks, available) for section in line.sections]
    common = next(filter(None, lists), None) or _implied_hosts(line, form)
    lists = [each or common for each in lists]
    for section, hosts in zip(line.sections, lists, strict=True):
        if hosts and line.each_node:
            hosts = hosts.with_slots(line.each_node)
        section.count = section.count or (hosts.slots if hosts else ranks)
    check_size(line.ranks, min(len(dict(common.hosts)) if common else available, 2))
    if not names:
        return
    if common is None:
        line.nodes = in_blocks(line.ranks, form["spread"])
        return
    hosts_of_slots = _dealt(line, [each or common for each in lists], form)
    nodes = numbered(hosts_of_slots, names, this_host)
    used = nodes[: line.ranks]
    check_size(line.ranks, len(set(used)))
    if max(used) >= available:
        raise other_nodes(ranks_on_each(used), available)
    line.nodes = [node for node in nodes if node < available]


def _ranks_in_file(name: str, read: ReadFile, ranks: int, available: int, this_host: str) -> int:
    """The launcher reads a rank file itself, so each host in it must be one of ours."""
    content = read(name)
    if content is None:
        instead = shares(max(ranks, available), available)
        raise LayoutError(f"the rank file {name} is not there", instead)
    hosts = hosts_in_rank_file(content)
    check_size(len(hosts), len(set(hosts)))
    for host in hosts:
        number = _NUMBERED_HOST.fullmatch(host)
        if host not in ("localhost", this_host) and not (number and int(number[1]) < available):
            fault = f"the rank file {name} names {host}, which is not one of the cell's nodes"
            raise LayoutError(fault, list(Counter(hosts).values()))
    return len(hosts) or ranks


def _hosts_of(section: Section, read: ReadFile, ranks: int, available: int) -> HostList | None:
    if not section.host_file:
        return section.hosts if section.hosts.hosts else None
    content = read(section.host_file)
    in_file = hosts_in_file(content or b"")
    if not in_file.hosts:
        fault = "is not there" if content is None else "names no host"
        instead = shares(max(ranks, available), available)
        raise LayoutError(f"the host file {section.host_file} {fault}", instead)
    if in_file.in_turn is None:
        in_file.in_turn = section.hosts.in_turn
    if section.hosts.hosts:  # the list then chooses among the file's hosts
        slots = dict(in_file.hosts)
        in_file.hosts = [(h, slots.get(h, n) if n == 1 else n) for h, n in section.hosts.hosts]
    return in_file


def _implied_hosts(line: LauncherLine, form: LauncherForm) -> HostList | None:
    """Return the hosts of a line that names none, unless its ranks are simply dealt in blocks."""
    names, allocation = form["node_names"] or ["localhost"], form["allocation"]
    if allocation:
        return HostList([(names[node], 1) for node in allocation], allocation != sorted(allocation))
    if line.each_node and line.ranks and form["node_names"]:
        nodes = -(-line.ranks // line.each_node)
        check_size(line.ranks, nodes)
        return HostList([(f"host{node}", 1) for node in range(nodes)])
    if line.each_node or (line.mapping == "node" and line.ranks):
        return HostList([(name, 1) for name in names])
    return None


def _dealt(line: LauncherLine, lists: list[HostList], form: LauncherForm) -> list[str]:
    """Sections that have one list in common take its slots one after another."""
    totals: Counter[int] = Counter()
    for section, hosts in zip(line.sections, lists, strict=True):
        totals[id(hosts)] += section.count
    slots = {}
    for hosts in lists:
        in_turn = form["in_turn"] if hosts.in_turn is None else hosts.in_turn
        asked = HostList(hosts.hosts, in_turn or line.mapping == "seq")
        if line.each_node:
            asked = asked.with_slots(line.each_node)
        slots[id(hosts)] = iter(asked.deal(totals[id(hosts)], by_node=line.mapping == "node"))
    sections = zip(line.sections, lists, strict=True)
    dealt = [next(slots[id(hosts)]) for section, hosts in sections for _ in range(section.count)]
    return [*dealt, *slots[id(lists[0])]]
