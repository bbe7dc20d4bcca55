"""Writes a bug report for an MPI's maintainers, in the order of their issue templates."""

import os
import re
import shlex
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from matrix.core.adapters import adapter_for
from matrix.core.model.answers import BlameAnswer, BundleAnswer, ShrinkAnswer, VersionsAnswer
from matrix.core.model.build import Conda, Debian, FromSource
from matrix.core.model.cell import Cell
from matrix.core.model.reproducer import known_suffix, language_of
from matrix.core.model.result import Result, Run, only_ran_out_of_time
from matrix.core.paths import TEMPLATES
from matrix.core.protocol.diagnosis import Cause, Movement
from matrix.core.protocol.messages import ProcessOutput, Report
from matrix.core.protocol.reason import describe_ranks
from matrix.core.templating import render_template
from matrix.core.text import in_bytes, plural
from matrix.inputs.files import decode
from matrix.inputs.layouts import layout_of
from matrix.inputs.python_tests import pytest_line
from matrix.platforms.distribution import distribution_of
from matrix.platforms.environments import ENVIRONMENTS, settings_in_force
from matrix.platforms.families import FAMILIES
from matrix.platforms.families.source import configure_line
from matrix.platforms.settings import describe_transport
from matrix.reports import conclusion, markdown
from matrix.reports.answers import Statement
from matrix.reports.facts import failure_texts, launch_list, other_run_facts
from matrix.reports.grid import rate_of
from matrix.reports.markup import clipped, code, fenced
from matrix.reports.releases import describe
from matrix.reports.view import View
from matrix.results.cases import case_of, is_script
from matrix.results.checks import checks_of, current_blames
from matrix.results.rates import is_flaky
from matrix.results.releases import histories

_SHARES = {
    "output": 0.15,
    "stacks": 0.15,
    "source": 0.4,
    "grid": 0.15,
    "launches": 0.1,
    "findings": 0.1,
    "note": 0.02,
    "small program": 0.1,
    "other runs": 0.1,
}
_SHORTEST_SOURCE = 400
_TESTS_LISTED, _ANSWERS_LISTED = 10, 8
_NO_RANK_STARTED = (
    Cause.COMPILE_ERROR,
    Cause.OPAQUE_NOBUILD,
    Cause.FAILED_BEFORE_LAUNCH,
    Cause.NOTHING_LAUNCHED,
)

_RANK = re.compile(r"^--- (.*)\n", re.MULTILINE)
_THREAD = re.compile(r"^TID \d+:\n", re.MULTILINE)
_FRAME = re.compile(r"^#\d+ +0x[0-9a-f]+ *(.*(?:\n {4}.*)?)", re.MULTILINE)
_PROCESS_NUMBER = re.compile(r"^PID \d+ - .*\n|(?<=^Thread )\w+ ", re.MULTILINE)
_WAIT = re.compile(r"poll|select|wait|sleep|futex|^_*(?:read|accept4?|recv\w*)\b")
# An MPI call, Python code, or a line in one of the folders in which we build and run programs.
_WORK = re.compile(r"^P?MPI_|^_PyEval|\n.*/(?:program|cell)-\d+/")
_POLLING = re.compile(r"^\S*progress", re.IGNORECASE)
_INNERMOST_FRAMES = 3
_ADDRESS = re.compile(r"\b0x(?:7f|55|56)[0-9a-f]{10}\b")
_OUTPUTS_COMPARED = 16

_Thread = tuple[str, ...]  # its frames, innermost first


def render(
    result: Result, cell: Cell, view: View, image: BundleAnswer, check: BlameAnswer | None = None
) -> str:
    """With no `check` of its own, the report has what earlier ones found in the cell's case."""
    earlier = current_blames(view.answers_about(result), checks_of(result, view.results))
    check, limit = check or next(iter(earlier), None), markdown.LIMIT
    # Odd text can grow when it is escaped, and many small parts add up.
    while len(text := _within(limit, result, cell, view, image, check)) > markdown.LIMIT:
        limit //= 2
    return text


def _within(
    limit: int,
    result: Result,
    cell: Cell,
    view: View,
    image: BundleAnswer,
    check: BlameAnswer | None,
) -> str:
    room = {part: int(limit * share) for part, share in _SHARES.items()}
    relatives = [
        other
        for other in view.results
        if (other.repro, other.source.digest) == (result.repro, result.source.digest)
    ]
    alike = [r for r in relatives if (r.env, case_of(r)) == (result.env, case_of(result))]
    known = [history for history in histories(alike) if len(history.cells) > 1]
    others = _other_answers(result, cell, view)[-_ANSWERS_LISTED:]
    sources, unshown = _sources(cell, room["source"])
    is_pytest = bool(pytest_line(cell.command, cell.ranks, ""))
    failures = failure_texts(
        _without_the_reason_of_its_test(result) if is_pytest else result,
        lambda file: condensed(view.read(file)),
        room["stacks"],
        most=_TESTS_LISTED,
        by_hand=partial(pytest_line, cell.command, cell.ranks, pip=cell.pip),
    )
    read_line = view.line_reader(result)
    stacks = failures.pop("Stacks", "")
    launches = "" if is_pytest else clipped(launch_list(result), room["launches"])
    origin, diagnosis = result.build.origin, result.diagnosis
    other_runs = view.other_runs(replace(result, earlier_failures=()), room["other runs"])
    return render_template(
        TEMPLATES / "upstream.md",
        result=result,
        ran=result.provenance,
        distribution=distribution_of(result.build).title,
        family=FAMILIES[result.build.family],
        image=image,
        load=shlex.join(["docker", "load", "-i", image.saved]),
        code=lambda text: code(clipped(text, room["note"])),
        fenced=lambda text, language="text": fenced(clipped(text, room["note"] * 3), language),
        launcher_info=re.sub(r"(?m)^(.{1000}).+", r"\1 [...]", image.launcher_info),
        in_bytes=in_bytes,
        is_intermittent=is_flaky(result) or image.runs > 1,
        failing_call=_failing_call(result),
        processors=_processors(result, cell),
        # An option with a path, as overlays and btrfs have, may name a folder of the user's.
        mount=re.sub(r",[^,]*/[^,]*", "", result.provenance.mount),
        components="; ".join(
            f"{kind} {', '.join(map(code, names))}" for kind, names in image.components.items()
        ),
        variables="\n".join(f"{k}={shlex.quote(v)}" for k, v in image.variables.items()),
        installed=_how_installed(result),
        from_checkout=isinstance(origin, FromSource) and origin.form == "folder",
        environment=ENVIRONMENTS[result.env],
        hosts=layout_of(cell).node_names,
        ranks=plural(result.ranks, "rank"),
        transport=describe_transport(settings_in_force(cell)),
        releases=[line for history in known for line in describe(history, code)],
        answers=[markdown.statement(each, view, room["small program"]) for each in others],
        grid=markdown.tables(View.bare(relatives), room["grid"]),
        output=fenced(clipped(_output(result.representative_run, view, is_pytest), room["output"])),
        stacks=fenced(stacks) if stacks else "",
        failures={title: fenced(text) for title, text in failures.items()},
        launches=fenced(launches) if launches else "",
        script=bool(cell.command) or is_script(result),
        has_tests=bool(cell.junit or result.representative_run.tests),
        rate=rate_of(result),
        only_ran_out_of_time=only_ran_out_of_time(result.representative_run),
        only_the_launcher_hung=diagnosis.progress is Movement.RANKS_EXITED,
        launched=_was_launched(result),
        difference=diagnosis.difference,
        leaks=diagnosis.kind is Cause.MEMORY_GROWS,
        required=_patterns(cell.reproducer.require, " and ", room["note"]),
        forbidden=_patterns(cell.reproducer.forbid, " or ", room["note"]),
        commands=_commands(result, cell),
        other_run_facts=other_run_facts(result),
        other_runs={title: fenced(text) for title, text in other_runs.items()},
        check=check and conclusion.in_markdown(check, read_line, room["findings"], result.reason),
        at_fault=bool(check and check.errors),
        sources=sources,
        unshown=unshown,
        command=cell.command,
    )


def _without_the_reason_of_its_test(result: Result) -> Result:
    """The report has given that as the cell's own."""
    run = result.representative_run
    tests = (replace(t, reason="") if t.name == run.diagnosis.test else t for t in run.tests)
    runs = (replace(run, tests=tuple(tests)) if each is run else each for each in result.runs)
    return replace(result, runs=tuple(runs))


def _output(run: Run, view: View, is_pytest: bool) -> str:
    """Return the run's log, without the lines that repeat those of an earlier process."""
    log = view.read(run.log)
    try:
        processes = adapter_for(list[ProcessOutput]).validate_json(view.read(run.outputs or ""))
    except ValueError:
        return log
    if not processes:
        return log
    # What comes before the first process is ours, such as the lines that differ from a reference.
    notes = log.partition(Report(run.diagnosis, outputs=(replace(processes[0], output=""),)).log)[0]
    if is_pytest and run.diagnosis.launch:  # the command only passes on what its ranks print
        processes = processes[1:] or processes
    shown: list[ProcessOutput] = []
    printed: dict[str, list[str]] = {}
    for process in processes:
        lines = process.output.rstrip().splitlines()
        own = [_ADDRESS.sub("", line) for line in lines]
        begins_alike = (name for name, old in printed.items() if own[: len(old)] == old[: len(own)])
        if own and (first := next(begins_alike, "")):
            count = min(len(own), len(printed[first]))
            lines[:count] = [f"[{plural(count, 'line')} as from {first}]"]
        elif own and len(printed) < _OUTPUTS_COMPARED:
            printed[process.name] = own
        shown.append(replace(process, output="\n".join(lines)))
    return Report(run.diagnosis, notes, tuple(shown)).log


def _other_answers(result: Result, cell: Cell, view: View) -> list[Statement]:
    """Return what is known of the program, and of the one from which it was shrunk."""
    main = decode(cell.reproducer.files.get(cell.variant.source) or b"")
    shrunk = [a for a in view.stored if isinstance(a, ShrinkAnswer) and view.read(a.source) == main]
    names = {each.repro for each in shrunk} | (set() if result.stale else {result.repro})
    answers = [
        each
        for each in view.other_answers
        if each.repro in names and not isinstance(each, BundleAnswer)
        # The report draws the history of its own case from all the cells that there are.
        if not (isinstance(each, VersionsAnswer) and any(c.id == result.id for c in each.cells))
    ]
    own = {each.source for each in shrunk}
    return [
        replace(s, listing="") if s.listing in own else s for s in view.statements(answers, code)
    ]


def _was_launched(result: Result) -> bool:
    """Return whether ranks were started. A module or a program can prove missing only then."""
    return result.diagnosis.kind not in _NO_RANK_STARTED


def _failing_call(result: Result) -> str:
    diagnosis = result.diagnosis
    places = [diagnosis.place, *(each.place for each in diagnosis.places)]
    calls = (place.mpi_call for place in places if place)
    return next((call for call in calls if re.fullmatch(r"\w+", call)), "MPI_Init")


def _processors(result: Result, cell: Cell) -> str:
    ran, layout = result.provenance, layout_of(cell)
    machines = dict.fromkeys(a.machine if a else ran.platform for a in layout.architectures)
    said = " and ".join(map(code, machines if layout.is_mixed else [ran.machine]))
    if ran.processor and not layout.is_mixed:
        said += f" ({code(ran.processor)})"
    if ran.emulator:
        said += f", emulated by {code(ran.emulator)} on {code(ran.platform)}"
    if ran.guests:
        return f"{said}, with one core for each node"
    return f"{said}, {plural(ran.cores, 'core')}"


def _commands(result: Result, cell: Cell) -> str:
    commands = [result.provenance.compile]
    if plain := pytest_line(cell.command, cell.ranks, result.diagnosis.test, cell.pip):
        commands.append(plain)
    elif _was_launched(result) or is_script(result):
        commands.append(result.provenance.command)
    return "\n".join(f"shell$ {command}" for command in commands if command)


def _patterns(patterns: tuple[str, ...], joint: str, room: int) -> str:
    """Return as many of the patterns as fit, and the number of the others."""
    shown: list[str] = []
    for pattern in patterns:
        if room <= 0:
            shown.append(plural(len(patterns) - len(shown), "more pattern"))
            break
        shown.append(code(clipped(pattern, room)))
        room -= len(shown[-1]) + len(joint)
    return joint.join(shown)


def _how_installed(result: Result) -> str:
    origin, package = result.build.origin, code(result.provenance.package)
    if isinstance(origin, Conda):
        return f"conda-forge's package {package}."
    if isinstance(origin, Debian):
        title = distribution_of(result.build).title
        said = f"{title}'s packages {code(' '.join(origin.packages))}"
        return f"{said}, as {package}." if result.build.rolls else f"{said}."
    if not isinstance(origin, FromSource):
        return f"Its makers' wheels on PyPI: {package}."
    forms = {"debian": "Debian's copy of the release tarball", "folder": "a source folder"}
    said = f"Built from {forms.get(origin.form, 'a tarball')}"
    said += f" with {code(configure_line(result.build, origin))}"
    if origin.patches:
        patches = ", ".join(code(PurePath(patch).name) for patch in origin.patches)
        said += f", after the patches {patches}"
    return f"{said}."


def _sources(cell: Cell, room: int) -> tuple[dict[str, str], int]:
    """Return the files that fit, with the main one first, and the number that were left out."""
    reproducer, main = cell.reproducer, cell.variant.source
    unused = {reproducer.entry, *(variant.source for variant in reproducer.variants.values())}
    files = reproducer.files.with_files({cell.stdin: cell.input.content} if cell.input else {})
    names = [name for name in files if name not in unused]
    if cell.command:
        script = decode(files[main]) if main else ""
        words = {os.path.normpath(w) for w in re.findall(r"[\w./+-]+", f"{cell.command} {script}")}
        names = [name for name in names if name in words and known_suffix(name)]
    # A link has no content, and a file with a NUL in it is no text.
    heads = {name: next(files.entries[name].pieces(), b"") for name in names}
    names = [*filter(None, [main]), *(n for n, head in heads.items() if head and b"\0" not in head)]
    shown = {}
    for name in names:
        if room < _SHORTEST_SOURCE:
            break
        text = clipped(decode(files[name]), room)
        shown[name] = fenced(text, language_of(name) or cell.language)
        room -= len(shown[name]) + len(name) + 20
    return shown, len(names) - len(shown)


def condensed(stacks: str) -> str:
    """Show ranks that are alike once, and no idle threads. Other text stays as it is."""
    before, *parts = _RANK.split(stacks)
    groups: dict[object, list[tuple[str, str]]] = {}
    idle = 0
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        preface, *texts = _THREAD.split(text)
        threads = [tuple(frame or "?" for frame in _FRAME.findall(each)) for each in texts]
        busy = threads[:1] + [each for each in threads[1:] if not _is_idle(each)]
        idle += len(threads) - len(busy)
        preface = _PROCESS_NUMBER.sub("", preface)
        shown = _text_of(preface, busy) if all(busy) else text
        is_spawned = not re.fullmatch(r"rank \d{1,9}", name)
        key = (preface, *map(_outside_polling, busy), name if is_spawned else "")
        groups.setdefault(key, []).append((name, shown))
    blocks = [before, *map(_block, groups.values())]
    if idle:
        blocks.append(f"[{plural(idle, 'idle thread')} left out]\n")
    return "".join(blocks)


def _is_idle(thread: _Thread) -> bool:
    waits = any(map(_WAIT.search, thread[:_INNERMOST_FRAMES]))
    return waits and not any(map(_WORK.search, thread))


def _outside_polling(thread: _Thread) -> _Thread:
    """Where in its progress loop a waiting rank is changes from moment to moment."""
    for number, frame in reversed(list(enumerate(thread))):
        if _POLLING.match(frame) and not any(map(_WORK.search, thread[: number + 1])):
            return thread[number + 1 :]
    return thread


def _text_of(preface: str, threads: list[_Thread]) -> str:
    lines = []
    for number, thread in enumerate(threads, 1):
        if len(threads) > 1:
            lines.append(f"thread {number}:\n")
        lines += [f"#{depth:<2} {frame}\n" for depth, frame in enumerate(thread)]
    return preface + "".join(lines)


def _block(ranks: list[tuple[str, str]]) -> str:
    name, text = ranks[0]
    if len(ranks) == 1:
        return f"--- {name}\n{text}"
    title = describe_ranks([int(each.split()[1]) for each, _ in ranks])
    if any(other != text for _, other in ranks):
        title += f", which differ only inside the MPI's polling; this is {name}"
    return f"--- {title}\n{text}"
