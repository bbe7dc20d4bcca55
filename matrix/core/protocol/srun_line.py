"""Reads the line of a batch system's launcher, such as `srun`, as one that any MPI's can start."""

import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence

from matrix.core.protocol.batch import BatchJob
from matrix.core.protocol.launcher_line import (
    STEP_LAUNCHERS,
    Flag,
    ForeignFlagError,
    LauncherForm,
    LauncherLine,
    LineError,
    ReadFile,
    Section,
    count_in,
    read_line,
)
from matrix.core.protocol.limits import MAX_RANKS
from matrix.core.protocol.placement import (
    HostList,
    check_size,
    entries_in_file,
    hosts_in_ranges,
    ranks_on_each,
)

# The short flags that take a value, with srun's long name for those that mean something here.
_SHORT = {
    "srun": {
        **dict.fromkeys("AbBcCdeFJLMpqStTWx", ""),
        "n": "ntasks",
        "N": "nodes",
        "w": "nodelist",
        "m": "distribution",
        "r": "relative",
        "D": "chdir",
        "i": "input",
        "o": "output",
        "e": "error",
        "G": "gpus",
    },
    "aprun": {
        **dict.fromkeys(["a", "d", "F", "j", "m", "p", "S", "sl", "sn", "t"], ""),
        "n": "ntasks",
        "N": "ntasks-per-node",
        "L": "nodelist",
        "e": "export",
        "cc": "cpu-bind",
    },
    "ibrun": {"n": "ntasks", "np": "ntasks", "o": ""},
}
_OTHER_NAMES = {"tasks-per-node": "ntasks-per-node", "cpu_bind": "cpu-bind", "tasks": "ntasks"}
# Other long flags take the next word, unless `=` joins a value to them.
_TAKES_NO_VALUE = re.compile(
    r"contiguous|disable-status|exact|exclusive|external-launcher|hold|immediate|label|multi-prog"
    r"|kill-on-bad-exit|nice|no-\w+|over\w+|preserve-env|propagate|pty|quiet|quit-on-interrupt"
    r"|resv-ports|spread-job|test-only|unbuffered|use-min-nodes|verbose|x11|bcast|compress"
    r"|interactive|reboot|whole|wait-for-children"
)
_LEFT_OUT = {
    re.compile(r"(?:cpu|mem)-bind=(?!no)"): "cells share this machine's cores",
    re.compile(r"gpu|gres=.*gpu"): "a cell has no GPU",
}
_NO_EQUIVALENT = ("task-prolog", "task-epilog", "prolog", "epilog", "test-only")
_STREAMS = ("input", "output", "error")
_NAME_PATTERNS = {"j": "SLURM_JOB_ID", "J": "SLURM_JOB_ID", "A": "SLURM_ARRAY_JOB_ID"}
_NAME_PATTERNS |= {"a": "SLURM_ARRAY_TASK_ID", "x": "SLURM_JOB_NAME", "u": "USER"}


def read_launch_line(
    typed: Sequence[str],
    added: Sequence[str],
    form: LauncherForm,
    is_a_program: Callable[[str], bool],
    variables: Mapping[str, str],
    read: ReadFile,
) -> LauncherLine:
    """`typed` begins with any launcher's name. `added` are further flags for `mpiexec`."""
    launcher, *words = typed
    if launcher not in STEP_LAUNCHERS:
        return read_line([*added, *words], form, is_a_program, variables, read)
    line = read_line(added, form, is_a_program, variables, read)
    line.is_a_step, line.keeps_its_layout = True, False
    given, line.sections = line.sections[0], []
    for is_colon, part in itertools.groupby(words, lambda word: word == ":"):
        if not is_colon:
            typed = list(part)
            options, program = _options_in(launcher, list(typed))
            section = Section(variables=dict(given.variables), program=program)
            _place(options, section, line, variables, read)
            if os.path.basename("".join(form["start"][:1])) == launcher:  # the site's own
                flags = typed[: len(typed) - len(program)]
                section.flags = [Flag(word, [], is_typed=False) for word in flags]
                line.sections.append(section)
                continue
            _follow(options, section, line, variables)
            if "label" in options and not any(f.words == form["label"] for f in given.flags):
                given.flags.append(Flag(form["label"][0], [], is_typed=False))
            is_several = "multi-prog" in options and program
            line.sections += _sections_in_file(section, read) if is_several else [section]
    line.sections = line.sections or [Section()]
    line.sections[0].flags[:0] = given.flags
    for section in line.sections:
        if section.folder:
            section.flags.append(Flag("--wdir", [section.folder], is_typed=False))
    return line


def _options_in(launcher: str, words: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the options by srun's long names, and the program."""
    options: dict[str, str] = {}
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        short = _SHORT[launcher]
        if word.startswith("--"):
            name, joined, value = word[2:].partition("=")
            takes_next = not joined and not _TAKES_NO_VALUE.fullmatch(name)
            if name not in (
                *short.values(),
                *_NO_EQUIVALENT,
            ):  # it may be new, or abbreviated
                takes_next &= len(words) > 1 and not words[0].startswith(("-", "./", "../"))
        else:
            found = re.search("|".join(sorted(short, key=len, reverse=True)), word)
            if "l" in word[: found.start() if found else None]:
                options["label"] = ""
            if not found:
                continue
            name, value = short[found[0]], word[found.end() :].removeprefix("=")
            takes_next = not value
        if takes_next and not words:
            raise LineError(f"{word} lacks its value")
        name, value = _OTHER_NAMES.get(name, name), words.pop(0) if takes_next else value
        if name:
            options[name] = f"{options[name]},{value}" if name == "export" in options else value
    return options, words


def _follow(
    options: dict[str, str], section: Section, line: LauncherLine, variables: Mapping[str, str]
) -> None:
    for name, value in options.items():
        if name in _NO_EQUIVALENT:
            raise ForeignFlagError(f"--{name}")
        for pattern, why in _LEFT_OUT.items():
            if pattern.match(f"{name}={value}"):
                line.notes.append(f"--{name}={value} was left out, since {why}")
        if name in _STREAMS and value != "all":
            line.streams[_STREAMS.index(name)] = _file_name(name, value, variables)
    pairs = re.findall(r"(?:^|,)(\w+)=(.*?)(?=,\w+(?:[=,]|$)|$)", options.get("export", ""))
    section.variables |= dict(pairs)
    section.folder = options.get("chdir", "")


def _file_name(option: str, pattern: str, variables: Mapping[str, str]) -> str:
    """A stream is one file for the whole step."""
    if re.search("%[0-9]*[tnN]|^[1-9][0-9]*$", pattern):
        raise ForeignFlagError(f"--{option}={pattern}")
    if pattern in ("0", "none"):
        return "" if pattern == "0" else "/dev/null"

    def value(found: re.Match[str]) -> str:
        return variables.get(_NAME_PATTERNS.get(found[1], ""), "%" if found[1] == "%" else "0")

    return re.sub("%[0-9]*(.)", value, pattern)


def _place(
    options: dict[str, str],
    section: Section,
    line: LauncherLine,
    variables: Mapping[str, str],
    read: ReadFile,
) -> None:
    """What the line does not say is as in the job, whose variables srun reads."""

    def count(name: str, otherwise: str = "") -> int:
        if name in options:  # of a range of nodes, the least will do
            return count_in(f"--{name}", re.sub(r"(?<=\d)-\d+$", "", options[name]))
        value = variables.get(otherwise, "")
        return int(value) if re.fullmatch("[0-9]{1,9}", value) else 0

    listed = options.get("nodelist", "")
    if "/" in listed:
        listed = ",".join(entries_in_file(read(listed) or b""))
    names = list(dict.fromkeys(hosts_in_ranges(listed.lower())))
    ranks, each_node = count("ntasks"), count("ntasks-per-node")
    nodes = max(count("nodes"), len(names))
    if ranks and each_node:
        nodes = max(nodes, -(-ranks // each_node))
    jobs_ranks, jobs_nodes = count("", "SLURM_NTASKS"), count("", "SLURM_JOB_NUM_NODES")
    is_cyclic = options.get("distribution", "").lower().startswith("cyclic")
    if not (nodes or each_node or is_cyclic) and (jobs_nodes < 2 or ranks in (0, jobs_ranks)):
        section.count = ranks or jobs_ranks
        return
    nodes = nodes or jobs_nodes or 1
    ranks = ranks or nodes * each_node or max(jobs_ranks, nodes)
    nodes, first = min(nodes, ranks), options.get("relative", "")
    check_size(ranks, nodes)
    counts = ranks_on_each(BatchJob(ranks, nodes, each_node).allocation())
    skipped = int(first) if re.fullmatch("[0-9]{1,9}", first) else 0
    others = (name for n in itertools.count(skipped) if (name := f"node{n}") not in names)
    hosts = zip(itertools.chain(names, others), counts, strict=False)
    section.count, section.hosts = ranks, HostList(list(hosts), in_turn=True)
    line.mapping = "node" if is_cyclic else line.mapping


def _sections_in_file(whole: Section, read: ReadFile) -> list[Section]:
    """Each line of the file of --multi-prog has ranks, as in `0,2-3` or `*`, and their program."""
    name, *arguments = whole.program
    if (content := read(name)) is None:
        raise LineError(f"--multi-prog was given {name}, and there is no such file")
    programs: dict[int, list[str]] = {}
    for ranks, *program in filter(None, map(str.split, entries_in_file(content))):
        spans = f"0-{(whole.count or 1) - 1}" if ranks == "*" else ranks
        numbers = [n for n in map(int, hosts_in_ranges(f"[{spans}]")) if n not in programs]
        for offset, rank in enumerate(numbers):
            words = (w.replace("%t", str(rank)).replace("%o", str(offset)) for w in program)
            programs[rank] = [*(word.strip("'") for word in words), *arguments]
    count = min(whole.count or len(programs), MAX_RANKS + 1)
    if missing := [rank for rank in range(count or 1) if rank not in programs]:
        raise LineError(f"{name} gives rank {missing[0]} no program")
    runs = itertools.groupby(programs[rank] for rank in range(count))
    return [
        Section(len(list(run)), [], whole.variables, whole.folder, "", program, whole.hosts)
        for program, run in runs
    ]
