"""A command in a terminal of its own, into which a test types."""

import contextlib
import os
import re
import select
import subprocess

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\r")
_PROMPT = r"cell\$ $"
_PATIENCE_SECONDS = 900


class Terminal:
    def __init__(self, command, folder=None):
        self._ours, theirs = os.openpty()
        self._process = subprocess.Popen(
            ["setsid", "--ctty", *command], cwd=folder, stdin=theirs, stdout=theirs, stderr=theirs
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(OSError):  # it has ended, or been hung up on
            self.type("exit")
            while select.select([self._ours], [], [], 60)[0]:
                os.read(self._ours, 65536)
        self.hang_up()

    def hang_up(self):
        if self._ours >= 0:
            os.close(self._ours)
            self._ours = -1
        self._process.wait(_PATIENCE_SECONDS)

    def type(self, line):
        os.write(self._ours, f"{line}\n".encode())

    def enter(self, line, until=_PROMPT):
        """Type a line, and return what follows its echo."""
        self.type(line)
        return self._read(rf"\n[\s\S]*{until}")

    def until_the_prompt(self):
        return self._read(_PROMPT)

    def _read(self, pattern):
        raw, said = b"", ""
        while not re.search(pattern, said):
            assert select.select([self._ours], [], [], _PATIENCE_SECONDS)[0], said
            try:
                raw += os.read(self._ours, 65536)
            except OSError:
                raise AssertionError(f"it ended after:\n{said}") from None
            said = _CONTROL.sub("", raw.decode(errors="replace"))
        return said
