"""Prints results on standard output, and our own log on standard error."""

import logging
import sys
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console
from rich.text import Text

from matrix.core.errors import UsageError
from matrix.core.model.result import Result
from matrix.core.text import printable
from matrix.reports import conclusion, terminal
from matrix.reports.rerun import local_rerun
from matrix.reports.view import View
from matrix.results.checks import worth_checking
from matrix.results.folder import ResultsFolder

log = logging.getLogger(__name__)


def print_lines(lines: Iterable[Text]) -> None:
    Console(highlight=False).print(Text("\n").join(lines), soft_wrap=True)


def print_grid(view: View, all_tests: bool = False) -> None:
    print_lines(terminal.render(view, Console().width, all_tests))


def suggest_a_check(results: list[Result], folder: ResultsFolder) -> None:
    if found := worth_checking(results):
        failure, families = found
        command = local_rerun(failure, folder, checks=True)
        print_lines([Text(printable(conclusion.suggestion(command, families)))])


def write_file(path: Path, text: str) -> None:
    log.debug("writing %s", path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


class _StandardErrorHandler(logging.Handler):
    """Prints each record as harmless text, with its later lines indented."""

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
