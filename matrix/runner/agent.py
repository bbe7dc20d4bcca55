"""Serves a further node to the runner and to launchers, until standard input closes."""

import json
import socketserver
import sys
import threading
from typing import Protocol

from .job import SetupError
from .node import AGENT_PORT, ThisNode


class Lines(Protocol):
    def readline(self) -> bytes: ...


class Sink(Protocol):
    def write(self, data: bytes, /) -> object: ...


def answer(node: ThisNode, requests: Lines, replies: Sink) -> None:
    while line := requests.readline():
        method, *arguments = json.loads(line)
        try:
            reply = {"value": getattr(node, method)(*arguments)}
        except (OSError, SetupError) as error:
            reply = {"error": str(error)}
        replies.write(json.dumps(reply).encode() + b"\n")


def listen(node: ThisNode) -> None:
    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            answer(node, self.rfile, self.wfile)

    server = socketserver.ThreadingTCPServer(("", AGENT_PORT), Handler)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()


def main(arguments: list[str]) -> int:
    listen(ThisNode(memory=int(arguments[0])))
    sys.stdin.buffer.read()
    return 0
