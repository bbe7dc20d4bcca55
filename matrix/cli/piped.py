"""Reads `--stdin`, and notices input that is piped to us without it."""

import base64
import fcntl
import os
import stat
import sys
import termios
from pathlib import Path
from typing import BinaryIO

import click

from matrix.core.errors import UsageError
from matrix.core.model.stdin import PIPED
from matrix.inputs import limits
from matrix.inputs.text import reading


def read_stdin_option(text: str | None) -> tuple[str, str]:
    """Return a grid's `stdin` and `piped`."""
    if text is None:
        if _input_is_waiting():
            click.echo("warning: no rank gets what is piped in; add `--stdin -` for that", err=True)
        return "", ""
    if not text:
        raise UsageError("--stdin takes a file, or - for what is piped in")
    with reading(text):
        if not can_be_read_once(text):
            return os.path.abspath(os.path.expanduser(text)), ""
        if text != PIPED:
            with open(text, "rb") as stream:
                return PIPED, _encoded(stream)
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("`--stdin -` reads a pipe, but nothing is piped in; name a file")
        return PIPED, _encoded(sys.stdin.buffer)


def can_be_read_once(text: str) -> bool:
    """Return whether `--stdin` names a stream, such as the one that a shell's `<(...)` makes."""
    if text in (PIPED, "/dev/stdin", os.devnull) or text.startswith("/dev/fd/"):
        return True
    return Path(text).is_fifo()


def _encoded(stream: BinaryIO) -> str:
    content = stream.read(limits.SOURCE_BYTES + 1)
    if len(content) > limits.SOURCE_BYTES:
        size = limits.SOURCE_BYTES // 2**20
        raise UsageError(f"the piped input is larger than the limit of {size} MiB")
    return base64.b64encode(content).decode()


def _input_is_waiting() -> bool:
    """Look without reading or waiting: CI gives an idle pipe, and a shell's loop owns its input."""
    if sys.stdin is None:
        return False
    try:
        number = sys.stdin.fileno()
        about = os.fstat(number)
        if stat.S_ISREG(about.st_mode):
            return about.st_size > os.lseek(number, 0, os.SEEK_CUR)
        if stat.S_ISFIFO(about.st_mode) or stat.S_ISSOCK(about.st_mode):
            return any(fcntl.ioctl(number, termios.FIONREAD, bytes(4)))
    except (OSError, ValueError):
        pass
    return False
