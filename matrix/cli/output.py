"""Prints results, with commands that work from the user's current folder."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from matrix.core.errors import UsageError
from matrix.core.model.cell import PIPED
from matrix.core.model.host import DEFAULT_ENGINE
from matrix.core.model.result import Result
from matrix.core.text import printable
from matrix.lab.workloads import compiled_name
from matrix.reports import conclusion, html, terminal
from matrix.reports.outputs import Outputs
from matrix.reports.rerun import rerun_command
from matrix.reports.view import Evidence, Extras
from matrix.results.checks import check_summaries, checker_of, worth_checking
from matrix.results.folder import ResultsFolder, ResultsWriter
from matrix.results.sources import SourceTexts

log = logging.getLogger(__name__)

PAGE = "grid.html"


def print_lines(lines: Iterable[Text]) -> None:
    Console(highlight=False).print(Text("\n").join(lines), soft_wrap=True)


def print_grid(
    results: list[Result],
    folder: ResultsFolder,
    extra: Sequence[str] = (),
    all_tests: bool = False,
    measures: Sequence[str] = (),
) -> None:
    print_lines(grid_lines(results, folder, extra, all_tests, measures))
    if any(map(checker_of, results)):
        print_lines([Text()])
        print_conclusions(results, folder)


def grid_lines(
    results: list[Result],
    folder: ResultsFolder,
    extra: Sequence[str],
    all_tests: bool,
    measures: Sequence[str],
) -> Iterator[Text]:
    extras = Extras.of(results, Outputs(results, folder.text), measures)
    width = Console().width
    return terminal.render(results, width, lambda r: rerun(r, folder, extra), all_tests, extras)


def print_conclusions(results: list[Result], folder: ResultsFolder) -> None:
    """Say of each reproducer that ran under a checker whether it is at fault."""
    named, evidence = conclusion.folded(check_summaries(results)), evidence_of(folder)
    for number, (name, summary) in enumerate(named):
        first = summary.results[0]
        read_line = evidence.line_reader(first)
        lines = list(conclusion.for_a_terminal(summary, read_line, Console().width, name))
        print_lines([Text(), *lines] if number else lines)


def suggest_a_check(results: list[Result], folder: ResultsFolder) -> None:
    if found := worth_checking(results):
        failure, families = found
        command = rerun(failure, folder, checks=True)
        print_lines([Text(printable(conclusion.suggestion(command, families)))])


def evidence_of(folder: ResultsFolder) -> Evidence:
    """Return the evidence for a report. Its commands name no path of this machine."""

    def rerun_anywhere(result: Result) -> str:
        origin = result.source.origin
        file, colons, member = origin.partition("::")
        is_a_path = origin.startswith((os.curdir, "~/"))
        reproducer = f"./{Path(file).name}{colons}{member}" if is_a_path else origin
        if Path(origin).name == os.pardir:  # the results lie inside the reproducer's folder
            reproducer = os.curdir
        return rerun_command(result, reproducer, _engine_flag(result))

    texts = SourceTexts(folder)

    def source(result: Result, name: str) -> str:
        # A main file with an odd name is compiled under a plain one.
        renamed = (each for each in texts.names(result.source) if compiled_name(each) == name)
        return texts.text(result.source, name) or texts.text(result.source, next(renamed, ""))

    results = list(folder.results.values())
    return Evidence(results, folder.text, rerun_anywhere, source, lambda r: texts.names(r.source))


def write_page(folder: ResultsWriter) -> None:
    folder.save()
    folder.write(PAGE, html.render(evidence_of(folder)).encode(errors="replace"))


def write_file(path: Path, text: str) -> None:
    log.debug("writing %s", path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def rerun(
    result: Result, folder: ResultsFolder, extra: Sequence[str] = (), checks: bool = False
) -> str:
    """Return the command that runs a cell again from the current folder."""
    reproducer = folder.live_origin(result.source.origin)
    if os.path.isabs(reproducer) and Path(reproducer).is_relative_to(Path.cwd()):
        near = os.path.relpath(reproducer)
        # A bare word could be an option, or the name of a shipped reproducer.
        reproducer = near if "." in near and near[0] != "-" else f"./{near}"
    flags = [*_engine_flag(result), *extra, *results_flag(folder)]
    return rerun_command(result, reproducer, flags, input_path(result, folder), checks)


def input_path(result: Result, folder: ResultsFolder) -> str:
    """Return the path of a cell's input from the current folder. What was piped has only a copy."""
    if result.input is None:
        return ""
    if result.input.origin == PIPED:
        return str(folder.path / result.input.copy)
    path = folder.live_origin(result.input.origin)
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path


def _engine_flag(result: Result) -> list[str]:
    engine = result.provenance.engine
    if engine and engine != DEFAULT_ENGINE:
        return ["--engine", engine]
    return []


def results_flag(folder: ResultsFolder) -> list[str]:
    return [] if folder.path == Path("results") else ["--results", str(folder.path)]


# MERGED: Shows our own log on standard error, for `--verbose`.
class _StandardErrorHandler(logging.Handler):
    """This handler prints each record as harmless text, with its later lines indented."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = printable(self.format(record)).rstrip().replace("\n", "\n    ")
            # The live display replaces sys.stderr with a stream that prints above the display,
            # so the stream is looked up for each record.
            sys.stderr.write(f"{text}\n")
        except Exception:
            self.handleError(record)


_OURS = logging.getLogger("matrix")
_HANDLER = _StandardErrorHandler()
_HANDLER.setFormatter(
    logging.Formatter("%(asctime)s.%(msecs)03d %(name)s: %(message)s", "%H:%M:%S")
)


def start_logging() -> None:
    _OURS.addHandler(_HANDLER)
    _OURS.setLevel(logging.DEBUG)


def stop_logging() -> None:
    _OURS.removeHandler(_HANDLER)
    _OURS.setLevel(logging.NOTSET)


def is_verbose() -> bool:
    return _HANDLER in _OURS.handlers
