"""Drives C-Vise, and hands each candidate that is worth running to the driver.

C-Vise asks through a script. That script is `roles/reduce_client.py`, which asks us over a socket.
"""

import base64
import contextlib
import os
import re
import socket
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from matrix.core.protocol.messages import ReduceReply, ReduceRequest
from matrix.runner.errors import SetupError
from matrix.runner.steps.files import lay_out_program
from matrix.runner.tools import TOOLS_HERE

# A reducer drifts towards programs that fail through faults of their own.
_UNDEFINED_BEHAVIOUR = (
    "array-bounds char-subscripts dangling-pointer format format-overflow init-self nonnull "
    "null-dereference return-type sequence-point strict-aliasing uninitialized "
    "maybe-uninitialized use-after-free"
)
_ONLY_IN_C = "implicit-function-declaration implicit-int"
_STYLE = "{BasedOnStyle: LLVM, IndentWidth: 4, ColumnLimit: 100, SortIncludes: false}"


class Reduction:
    """One run of C-Vise, which waits while the driver judges each candidate."""

    def __init__(self, request: ReduceRequest, root: Path) -> None:
        self._request, self._root, self._source = request, root, request["program"]["source"]
        self._answers: dict[str, bool] = {}
        self._asking = ""
        lay_out_program(request["program"], root, root / "checked")
        self._original = (root / "checked" / self._source).read_bytes()
        self._candidates = self._ask_cvise()

    def next_candidate(self, last_was_good: bool) -> ReduceReply:
        self._answers[self._asking] = last_was_good
        try:
            self._asking = next(self._candidates, "")
        except SetupError as error:
            return ReduceReply(None, str(error))
        content = self._asking.encode(errors="surrogateescape")
        return ReduceReply(base64.b64encode(content).decode() or None)

    def _ask_cvise(self) -> Iterator[str]:
        known = self._warnings(self._original)
        if known is None:
            raise SetupError("the program does not compile with warnings on")
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(str(self._root / "socket"))
            server.listen()
            server.settimeout(0.2)
            cvise = self._start()
            while cvise.poll() is None:
                # C-Vise kills a script whose answer it no longer needs.
                with contextlib.suppress(OSError), server.accept()[0] as link:
                    content = link.makefile("rb").read()
                    text = self._formatted(content)
                    if text not in self._answers:
                        found = self._warnings(text.encode(errors="surrogateescape"))
                        self._answers[text] = False
                        if text and found is not None and found <= known:
                            yield text
                    link.sendall(b"1" if self._answers[text] or content == self._original else b"0")
        if cvise.returncode:
            said = (self._root / "log").read_text(errors="replace")
            raise SetupError(f"C-Vise failed: {said.strip()[-300:]}", said)

    def _start(self) -> subprocess.Popen[bytes]:
        folder, name = self._root / "reduced", f"program{Path(self._source).suffix}"
        folder.mkdir()
        (folder / name).write_bytes(self._original)
        command = ["cvise", "-n", "1", "--timeout", "86400", "--skip-key-off", "--tidy"]
        with (self._root / "log").open("wb") as log:
            return subprocess.Popen(
                [*command, TOOLS_HERE / "ask-runner", name],
                cwd=folder,
                env=os.environ
                | self._request["environment"]
                | {"ASK_SOCKET": f"{self._root}/socket"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _formatted(self, content: bytes) -> str:
        """Lay the source out as the user will get it, since C-Vise's own layout is unreadable."""
        command = ["clang-format", f"--style={_STYLE}", f"--assume-filename={self._source}"]
        done = subprocess.run(command, input=content, capture_output=True)
        return done.stdout.decode(errors="surrogateescape")

    def _warnings(self, content: bytes) -> Counter[str] | None:
        """Count the compiler's warnings by kind, or return None if the source does not build."""
        (self._root / "checked" / self._source).write_bytes(content)
        kinds = _UNDEFINED_BEHAVIOUR.split()
        if self._source.endswith(".c"):
            kinds += _ONLY_IN_C.split()
        command = [*self._request["program"]["compile"], "-O1", *(f"-W{kind}" for kind in kinds)]
        done = subprocess.run(
            command,
            cwd=self._root / "checked",
            env=os.environ | self._request["environment"],
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            return None
        return Counter(re.findall(r"warning: .*?(\[-W.*\])?$", done.stderr, re.MULTILINE))
