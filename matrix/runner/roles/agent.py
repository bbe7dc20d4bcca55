"""Serves a further node to the runner and to launchers, until standard input closes."""

import json
import socketserver
import sys
import threading
from io import BufferedIOBase

from matrix.runner.errors import SetupError
from matrix.runner.nodes.clock import CLOCK
from matrix.runner.nodes.limits import KernelLimits
from matrix.runner.nodes.link import AGENT_PORT, CONTINUED
from matrix.runner.nodes.node import Node


def answer(node: Node, requests: BufferedIOBase, replies: BufferedIOBase) -> None:
    call = bytearray()
    while line := requests.readline():
        call += line[1:-1]
        if not line.startswith(CONTINUED):
            replies.write(json.dumps(_reply(node, *json.loads(call))).encode())
            call.clear()
        replies.write(b"\n")
        replies.flush()


def _reply(node: Node, method: str, *arguments: object) -> dict[str, object]:
    try:
        return {"value": getattr(node, method)(*arguments)}
    except (OSError, SetupError) as error:
        return {"error": str(error)}


def listen(node: Node) -> None:
    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            answer(node, self.rfile, self.wfile)

    server = socketserver.ThreadingTCPServer(("", AGENT_PORT), Handler)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()


def main(arguments: list[str]) -> int:
    CLOCK.follow("here")
    listen(Node(KernelLimits()))
    sys.stdin.buffer.read()
    return 0
