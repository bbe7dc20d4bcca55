"""Reads an `mpiexec` line of any family."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from matrix.core.protocol.placement import HostList, hosts_in_list, text_of

_ANY_LAUNCHER = re.compile(r"mpi(?:run|exec)(?:[._-]\w+)?|(?:orte|prte|osh|s|ap|js|ib|l|p)run")
SHELLS = r"(?:ba|da|k|z|t?c)?sh"
# These start the command that follows them, which may be a launcher.
WRAPPERS = r"timeout|time|env|nice|nohup|stdbuf|taskset|numactl|perf|strace|flock"
# These belong to a batch system, and start the ranks of any MPI.
STEP_LAUNCHERS = ("srun", "aprun", "ibrun")
# These are the ones that a script finds on its PATH.
LAUNCHER_NAMES = (
    *("mpiexec", "mpirun", "orterun", "mpiexec.hydra"),
    *("mpiexec.mpich", "mpirun.mpich", "mpiexec.openmpi", "mpirun.openmpi"),
    *STEP_LAUNCHERS,
)
# Flags are named without their dashes. With each of these goes its `HostList.in_turn`.
HOST_LISTS = {"host": None, "H": False, "hosts": True, "hostlist": True}
HOST_FILES = {"hostfile": None, "machinefile": None, "default-hostfile": False}
HOST_FILES |= {"f": True, "machine": True}
# Each names a file of further sections, and has the pattern of a comment there.
APP_FILES = {"app": r"(\s*(?:#|(?<!\S)//).*)", "configfile": r"(\s*#.*)"}
COUNTS = ("n", "np", "c")
_FOLDER = ("wdir", "wd")
_LABEL = ("tag-output", "prepend-rank", "l")
_EACH_NODE = ("ppn", "N", "npernode", "perhost", "grr")
_SHORTHANDS = {
    "pernode": ("N", "1"),
    "rr": ("ppn", "1"),
    "bynode": ("map-by", "node"),
    "byslot": ("map-by", "slot"),
}
# We can give what these ask for on every family. With each goes how many values it takes.
_SHARED = {
    **dict.fromkeys([*_LABEL, *_SHORTHANDS, "genvall", "envall", "use-hwthread-cpus"], 0),
    **dict.fromkeys([*COUNTS, *_FOLDER, *_EACH_NODE, *HOST_LISTS, *HOST_FILES], 1),
    **dict.fromkeys(["x", "path", "timeout", "genvlist", "envlist"], 1),
    **dict.fromkeys(["env", "genv"], 2),
    # Every launch has these already. An absolute path to the launcher stands for --prefix.
    "oversubscribe": 0,
    "allow-run-as-root": 0,
    "prefix": 1,
}
_MAPPING = re.compile(
    r"(?P<by>slot|node|seq|ppr:(?P<each>[1-9][0-9]{0,8}):(?P<per>node|socket|package|numa))?"
    r"(?::oversubscribe)?(?P<rest>[:,].*)?",
    re.IGNORECASE,
)
# With one of these, the launcher may rightly put a rank elsewhere than we would.
_OWN_MAPPINGS = ("map-by", "rank-by", "npersocket", "rankfile", "rf", "nolocal", "no-local")
MAPPING_VARIABLE = re.compile(r"_MCA_(?:rmaps(?!.*(?:oversubscribe|verbose))|mapby|rankby)")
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
# By these a launcher would take itself to be in a batch job, and look for its scheduler.
_OF_A_BATCH_JOB = ("SLURM", "PBS_")
_RANK_FILE = re.compile(r"(?:rankfile|rf) (.+)|map-?by rankfile\S*:file=([^:]+).*", re.IGNORECASE)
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
    own: dict[str, int]  # its flags, and how many values each takes
    foreign: dict[str, int]  # those of all families. Its own go first
    joins_values: bool  # it takes `--flag=value`
    after_a_host: list[str]  # patterns for what may follow a name, in a list and in a file


class LineError(Exception):
    """A launcher's line cannot be read."""


class ForeignFlagError(Exception):
    """The flag in the message is another family's, and has no equivalent."""


@dataclass(eq=False)
class Flag:
    word: str
    values: list[str]
    is_joined: bool = False  # to its first value, by `=`
    is_in_file: bool = False  # one of `APP_FILES`
    is_typed: bool = True  # and not our translation of another family's
    places: bool = False  # it says only on which nodes ranks go

    @property
    def name(self) -> str:
        return self.word.lstrip("-").partition("=")[0]

    @property
    def words(self) -> list[str]:
        if self.is_joined:
            return [f"{self.word}={self.values[0]}", *self.values[1:]]
        return [self.word, *self.values]

    @property
    def names_hosts(self) -> bool:
        return self.name in HOST_LISTS or self.name in HOST_FILES

    @property
    def rank_file(self) -> str:
        found = _RANK_FILE.fullmatch(" ".join([self.name, *self.values]))
        return found[1] or found[2] if found else ""


@dataclass
class Section:
    """One program of a line, between its colons."""

    count: int = 0  # 0 if the line does not say
    flags: list[Flag] = field(default_factory=list)  # those that its launcher can take
    variables: dict[str, str] = field(default_factory=dict)
    folder: str = ""
    path: str = ""  # where its program is looked for first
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
    exported: set[str] = field(default_factory=set)  # the variables that its own flags set
    # For each line of its app file: how many sections it has, and what follows them.
    app_lines: list[tuple[int, str]] = field(default_factory=list)
    # Whether the launcher can follow the flags that place ranks. Otherwise we word the layout.
    keeps_its_layout: bool = True
    is_a_step: bool = False  # it was written for one of `STEP_LAUNCHERS`
    streams: dict[int, str] = field(default_factory=dict)  # a step's files, by their descriptors
    # `place` gives these: the node of each rank and then of each spare slot, and the entries of
    # each host list or host file with our names in them.
    nodes: list[int] = field(default_factory=list)
    renamed: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # warnings

    @property
    def ranks(self) -> int:
        return sum(section.count for section in self.sections)

    @property
    def flags(self) -> list[Flag]:
        return [flag for section in self.sections for flag in section.flags]

    @property
    def names_hosts(self) -> bool:
        return any(section.hosts.hosts or section.host_file for section in self.sections)

    @property
    def asks_for_nodes(self) -> bool:
        return bool(self.each_node) or self.names_hosts

    @property
    def rank_file(self) -> str:
        return "".join(flag.rank_file for flag in self.sections[0].flags)

    @property
    def has_own_mapping(self) -> bool:
        given = {**self.variables, **self.parameters}
        names = [name for name, value in given.items() if value.lower() != ":oversubscribe"]
        by_flag = any(flag.name in _OWN_MAPPINGS and not flag.places for flag in self.flags)
        return by_flag or any(map(MAPPING_VARIABLE.search, names))

    def drop_flags(self, is_dropped: Callable[[Flag], object]) -> None:
        for section in self.sections:
            section.flags = [flag for flag in section.flags if not is_dropped(flag)]

    def given_to(self, section: Section) -> dict[str, str]:
        """Return the variables that the user has set for a section's ranks, in any way."""
        return {**self.variables, **section.variables, **self.parameters}


def take_launcher_timeout(variables: dict[str, str]) -> int:
    """Remove and return the launcher's own limit, which would end a job before we had stacks."""
    seconds = variables.pop("MPIEXEC_TIMEOUT", "").strip()
    return int(seconds) if seconds.isdecimal() else 0


def is_ours_to_say(variable: str) -> bool:
    """On our own nodes, we name the hosts and the way to them."""
    return variable in _PLACING_VARIABLES or bool(_REMOTE_SHELL.fullmatch(variable))


def is_a_batch_jobs(variable: str) -> bool:
    return variable.startswith(_OF_A_BATCH_JOB)


def for_our_nodes(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that a launcher may see, if its nodes are ours."""
    return {k: v for k, v in variables.items() if not (is_ours_to_say(k) or is_a_batch_jobs(k))}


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
    read: ReadFile = lambda name: None,
) -> LauncherLine:
    """`is_a_program` tells where the values of a flag end, if no family is known to have it.

    `variables` are the launcher's.
    """
    line = _Reader(form, is_a_program).read(list(words), read)
    line.variables = variables
    for name, flag in _PLACING_VARIABLES.items():
        value, first = variables.get(name, ""), line.sections[0]
        if flag == "-ppn":
            if not line.each_node and _is_a_count(value):
                line.each_node, line.keeps_its_layout = int(value), False
        elif value and not line.names_hosts:
            first.host_file, first.hosts.in_turn = value, HOST_FILES[flag.lstrip("-")]
            line.keeps_its_layout = False
    return line


def count_in(flag: str, word: str) -> int:
    if not _is_a_count(word):
        raise LineError(f"{flag} takes a number above 0, and was given {word!r}")
    return int(word)


def _is_a_count(word: str) -> bool:
    return bool(re.fullmatch(r"0*[1-9][0-9]{0,8}", word))


class _Reader:
    def __init__(self, form: LauncherForm, is_a_program: Callable[[str], bool]) -> None:
        self._form, self._is_a_program = form, is_a_program
        self._line = LauncherLine([Section()])
        self._words: list[str] = []
        self._for_all: dict[str, str] = {}
        self._is_in_file = False

    def read(self, words: list[str], read: ReadFile) -> LauncherLine:
        line = self._line
        self._read_words(words)
        if app := next((each for each in line.flags if each.name in APP_FILES), None):
            self._read_app_file(app, read)
        for section in line.sections:
            section.variables = self._for_all | section.variables
        return line

    def _read_words(self, words: list[str]) -> None:
        self._words, sections = words, self._line.sections
        while self._words:
            word, section = self._words.pop(0), sections[-1]
            if word == ":":
                sections.append(Section())
            elif section.program or not word.startswith("-"):
                section.program.append(word)
            elif word != "--":
                self._read_flag(word, section)

    def _read_app_file(self, flag: Flag, read: ReadFile) -> None:
        """Each of its lines is a section. Launchers know no quotes there."""
        line, (name,) = self._line, flag.values
        if (content := read(name)) is None:
            raise LineError(f"{flag.word} was given {name}, and there is no such file")
        if any(section.program for section in line.sections):
            raise LineError(f"it names programs both in {name} and beside {flag.word}")
        self._is_in_file = True
        for text in re.sub(r"\\\r?\n", " ", text_of(content)).splitlines():
            words, *comment = re.split(APP_FILES[flag.name], text, maxsplit=1)
            before = sum(bool(section.program) for section in line.sections)
            if words.strip():
                self._read_words([":", *words.split()] if before else words.split())
            sections = sum(bool(section.program) for section in line.sections) - before
            line.app_lines.append((sections, "".join(comment) if words.strip() else text))

    def _read_flag(self, typed: str, section: Section) -> None:
        word, joined, value = typed.partition("=")
        name, form = word.lstrip("-"), self._form
        takes = (form["foreign"] | _SHARED | form["own"]).get(name)
        if takes is None or (joined and not takes):
            values = [] if joined else self._values_before_a_program(section)
            section.flags.append(Flag(typed, values, is_in_file=self._is_in_file))
            return
        if joined:
            self._words.insert(0, value)
        if name in ("env", "genv") and "=" in "".join(self._words[:1]):
            takes = 1
        if len(self._words) < takes:
            raise LineError(f"{word} lacks its value")
        values = [self._words.pop(0) for _ in range(takes)]
        flag = Flag(word, values, bool(joined) and form["joins_values"], self._is_in_file)
        if not self._is_a_remote_shell(flag) and self._note(flag, section):
            section.flags.append(flag)

    def _note(self, flag: Flag, section: Section) -> bool:
        """Note what the flag asks for, and return whether the launcher gets it as it was typed."""
        name, line, form = flag.name, self._line, self._form
        is_own, value = name in form["own"], "".join(flag.values[:1])

        def translate(*words: str) -> None:
            if not is_own:
                instead = Flag(words[0], list(words[1:]), False, flag.is_in_file, is_typed=False)
                section.flags.append(instead)

        if name in COUNTS:
            section.count = count_in(flag.word, value)
        elif name in ("x", "env", "genv"):
            self._note_variable(flag, section, is_own)
        elif name in _FOLDER:
            section.folder = value
            translate("--wdir", value)
        elif name == "path":
            section.path = value
        elif name == "timeout" and value != "0":  # the launcher would end the job without stacks
            line.timeout = count_in(flag.word, value)
            return False
        elif name in _LABEL:
            translate(*form["label"])
        elif self._note_placement(flag, section):
            flag.places = True
            # Hydra has a flag of the same name, which is about cores.
            is_own = is_own and not (name == "map-by" and form["in_turn"])
            line.keeps_its_layout &= is_own
            return is_own or not form["node_names"]
        elif prefix := form["parameter_flags"].get(name):
            line.parameters[prefix + value] = flag.values[1]
        elif not is_own and name not in _SHARED:
            raise ForeignFlagError(flag.word)
        return is_own

    def _note_variable(self, flag: Flag, section: Section, is_own: bool) -> None:
        name, joined, value = "=".join(flag.values).partition("=")
        if not joined:  # the ranks get all of the launcher's variables anyway
            return
        # A launcher that has -x decides how far it reaches.
        reaches_all = self._form["export_reaches_all"] or "-x" not in self._form["export"]
        is_first = section is self._line.sections[0]
        is_for_all = flag.name == "genv" or (flag.name == "x" and is_first and reaches_all)
        (self._for_all if is_for_all else section.variables)[name] = value
        if is_own:
            self._line.exported.add(name)

    def _is_a_remote_shell(self, flag: Flag) -> bool:
        """Return whether the flag would replace our remote shell. It is then left out."""
        is_parameter, nodes = flag.name.endswith("mca"), len(self._form["node_names"])
        notes = remote_shell_notes(flag.values[:1] if is_parameter else [flag.word])
        if not notes or not nodes or (nodes == 1 and flag.values == ["fork"]):
            return False
        self._line.notes += notes
        return True

    def _note_placement(self, flag: Flag, section: Section) -> bool:
        """Return whether the flag says only on which nodes ranks go."""
        name, value = _SHORTHANDS.get(flag.name, (flag.name, "".join(flag.values[:1])))
        line = self._line
        mapping = _MAPPING.fullmatch(value) if name in ("map-by", "rank-by") else None
        if name in _EACH_NODE:
            line.each_node = count_in(flag.word, value)
        elif name in HOST_LISTS:
            section.hosts.hosts += hosts_in_list(value)
            section.hosts.in_turn = HOST_LISTS[name]
        elif name in HOST_FILES:
            section.host_file, section.hosts.in_turn = value, HOST_FILES[name]
        elif mapping:
            by = (mapping["by"] or "").lower()
            line.each_node = int(mapping["each"] or line.each_node)
            line.mapping = by if by in ("node", "seq") else line.mapping
            return not mapping["rest"] and (mapping["per"] or "node").lower() == "node"
        else:
            return False
        return True

    def _values_before_a_program(self, section: Section) -> list[str]:
        """A value may be called as a program is, like `test`. A count comes before the program."""
        values = []
        while self._words and not self._words[0].startswith("-"):
            word, following = self._words[0], "".join(self._words[1:2])
            awaits_a_count = not section.count and following in ("-n", "-np", "--np")
            if self._is_a_program(word) and ("/" in word or not awaits_a_count):
                break
            values.append(self._words.pop(0))
        return values
