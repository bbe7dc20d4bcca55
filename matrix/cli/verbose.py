"""Shows our own log on standard error, for `--verbose`."""

import logging
import sys

from matrix.core.text import printable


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
