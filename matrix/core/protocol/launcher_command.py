"""Words a line for one launcher: its own flags as they were typed, and the others translated."""

import itertools
import re
import shlex
from collections.abc import Callable, Iterable, Set
from typing import TypedDict

from matrix.core.protocol.launcher_line import (
    APP_FILES,
    COUNTS,
    HOST_FILES,
    MAPPING_VARIABLE,
    Flag,
    LauncherForm,
    LauncherLine,
    Section,
)
from matrix.core.protocol.placement import HOSTS, placed

_NO_BINDING = ["--bind-to", "none"]
_CORES_A_RANK = re.compile(r"\bPE=", re.IGNORECASE)
_IS_ABOUT_CORES = re.compile(r"bind|^cpu|socket$|^(?:bycore|map-by|rankfile|rf|ppr)$")
_MOST_TESTED_ALONE = 30
_MAPPINGS = ("map-by", "bycore", "ppr")
# Images have these variables, for those who launch by hand.
_NO_OVERSUBSCRIBING = ["env", "-uOMPI_MCA_rmaps_base_oversubscribe"]
_NO_OVERSUBSCRIBING += ["-uPRTE_MCA_rmaps_default_mapping_policy"]
# Writes our copy of the file that a flag names, and returns what the flag gets in its place.
SaveFile = Callable[[str, str], str]


class FlagTest(TypedDict):
    typed: str
    name: str
    values: list[str]  # those that we have not checked ourselves
    is_known: bool  # to us, as one of this family's
    sets_a_parameter: bool
    command: list[str]


class FlagTests(TypedDict):
    """Launches of `true`, which tell whether a launcher that started no job refused a flag."""

    control: list[str]  # with none of the user's flags
    whole: list[str]  # with all of them
    flags: list[FlagTest]  # with one each
    variables: dict[str, str]  # on top of the job's
    folder: str  # or nothing, for that of the ranks


def command_for(
    line: LauncherLine,
    form: LauncherForm,
    programs: list[list[str]],
    save: SaveFile = lambda name, text: name,
    only: Set[Flag] | None = None,
) -> list[str]:
    """Return the launcher's command, in which `programs` stand for those of the sections.

    `only` leaves out the other flags that the user typed, apart from the counts.
    """
    kept = [
        flag
        for flag in line.flags
        if (only is None or flag in only or not _is_the_users(flag))
        and (line.keeps_its_layout or not flag.places or not form["node_names"])
    ]
    start, hosts = _start(line, form, kept), _hosts(line, form, kept)
    app = next((flag for flag in kept if flag.name in APP_FILES), None)
    start += hosts.pop(0)
    is_kept = set(kept).__contains__

    def words_of(flags: list[Flag]) -> list[str]:
        return [word for flag in filter(is_kept, flags) for word in _worded(flag, line, save)]

    # A launcher counts the slots of its own host list. Intel's would count our cores.
    is_counted = len(programs) == 1 and any(flag.names_hosts for flag in kept)
    is_counted = is_counted and all(form["after_a_host"]) and bool(form["node_names"])
    sections = []
    for section, program in zip(line.sections, programs, strict=True):
        flags = [flag for flag in section.flags if flag.is_in_file or not app]
        exports, own = _exports(line, section, form)
        words = [*(hosts.pop(0) if hosts else []), *words_of(flags), *exports]
        if not is_counted and not any(flag.name in COUNTS for flag in flags):
            words += ["-n", str(section.count)]
        sections.append([*words, *own, *program])
    if not app:
        return [*start, *_joined(sections)]
    waiting = iter(sections)
    text = "".join(
        f"{' '.join(_joined(itertools.islice(waiting, count)))}{rest}\n"
        for count, rest in line.app_lines
    )
    copy = Flag(app.word, [save(app.values[0], text)], app.is_joined)
    outer = [flag for flag in kept if not flag.is_in_file]
    at = outer.index(app)
    return [*start, *words_of(outer[:at]), *copy.words, *words_of(outer[at + 1 :])]


def flag_tests(
    line: LauncherLine,
    form: LauncherForm,
    variables: dict[str, str],
    folder: str = "",
    save: SaveFile = lambda name, text: name,
) -> FlagTests | None:
    """Return None if the launcher gets no flag of the user's."""
    flags = [f for f in line.flags if _is_the_users(f) and (line.keeps_its_layout or not f.places)]
    if not flags:
        return None
    # Nothing of ours may contradict a flag here, or the launcher would be blamed for that.
    bare = form.copy()
    bare["start"] = _without(form["start"], _NO_BINDING)

    def command(*only: Flag) -> list[str]:
        return command_for(line, bare, [["true"] for _ in line.sections], save, set(only))

    tests = [
        FlagTest(
            typed=shlex.join(flag.words),
            name=flag.name,
            values=[] if flag.names_hosts or flag.name in APP_FILES else flag.values,
            is_known=flag.name in form["own"],
            sets_a_parameter=flag.name in form["parameter_flags"],
            command=command(flag),
        )
        for flag in flags[:_MOST_TESTED_ALONE]
    ]
    return FlagTests(
        control=command(), whole=command(*flags), flags=tests, variables=variables, folder=folder
    )


def _is_the_users(flag: Flag) -> bool:
    return flag.is_typed and flag.name not in COUNTS


def _hosts(line: LauncherLine, form: LauncherForm, flags: list[Flag]) -> list[list[str]]:
    """Return our flags that place the ranks: those of the job, and then those of its sections."""
    marks = [word for word in form["start"] if word in HOSTS]
    if not marks or any(flag.names_hosts for flag in flags):
        return [[]]
    names = [form["node_names"][node] for node in line.nodes]
    words = placed(marks, names)
    is_mapped = any(flag.places or flag.name in _MAPPINGS for flag in flags)
    if is_mapped:
        words = _without(_without(words, ["--map-by", ""]), ["-ppn", ""])
    if form["in_turn"]:
        return [words]
    # Open MPI 5 overlooks a list's slots for later sections, and once it binds.
    if not (is_mapped or line.has_own_mapping):
        if len(line.sections) > 1:
            firsts = [0, *itertools.accumulate(section.count for section in line.sections[:-1])]
            lists = (names[a:b] for a, b in itertools.pairwise([*firsts, len(names)]))
            return [["--map-by", "seq"], *(["--host", ",".join(each)] for each in lists)]
        if "--map-by" not in words and any(_IS_ABOUT_CORES.search(f.name) for f in flags):
            words += ["--map-by", "slot"]
    # With an app file, it reads only the hosts that are in there.
    return [words[2:], words[:2]]


def _start(line: LauncherLine, form: LauncherForm, flags: list[Flag]) -> list[str]:
    """Return the launcher with our own flags, less those that the user's replace."""
    start = [word for word in form["start"] if word not in HOSTS]
    for flag in flags:
        start = _without(start, [flag.word, *flag.values])
        if _IS_ABOUT_CORES.search(flag.name) and not flag.places:
            start = _without(start, _NO_BINDING)
        said = (flag.values[0] if flag.name == "map-by" else flag.name).lower()
        if "oversubscribe" in said and "--oversubscribe" in start:
            start.remove("--oversubscribe")
            start[:0] = _NO_OVERSUBSCRIBING if "nooversubscribe" in said else []
    for name, value in {**line.variables, **line.parameters}.items():
        if name in form["displaced"]:
            start = _without(start, form["displaced"][name])
        elif MAPPING_VARIABLE.search(name) and _CORES_A_RANK.search(value):  # which binds the ranks
            start = _without(start, _NO_BINDING)
    return start


def _without(command: list[str], flag: list[str]) -> list[str]:
    """Take out our own choice of what the flag sets, since launchers refuse to be told twice."""
    for at, word in enumerate(command):
        is_same = word.startswith("-") and word.lstrip("-") == flag[0].lstrip("-")
        if is_same and command[at + 1 : at + len(flag) - 1] == flag[1:-1]:
            return command[:at] + command[at + len(flag) :]
    return command


def _worded(flag: Flag, line: LauncherLine, save: SaveFile) -> list[str]:
    if not flag.names_hosts or flag.values[0] not in line.renamed:
        return flag.words
    entries = line.renamed[flag.values[0]]
    value = ",".join(entries)
    if flag.name in HOST_FILES:
        value = save(flag.values[0], "".join(f"{entry}\n" for entry in entries))
    return Flag(flag.word, [value], flag.is_joined).words


def _exports(
    line: LauncherLine, section: Section, form: LauncherForm
) -> tuple[list[str], list[str]]:
    """Return the flags, and the command before the program, that stand for another family's."""
    flags, own = [], []
    for name, value in section.variables.items():
        if name in line.exported:
            continue
        is_local = any(name not in other.variables for other in line.sections)
        if section is line.sections[0] and is_local and form["export_reaches_all"]:
            own.append(f"{name}={value}")
        else:
            flags += [word.format(name=name, value=value) for word in form["export"]]
    return flags, ["env", *own] if own else []


def _joined(sections: Iterable[list[str]]) -> list[str]:
    return [word for section in sections for word in (":", *section)][1:]
