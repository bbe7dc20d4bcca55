"""Serves a further node to the runner and to launchers, until standard input closes."""

import json
import socketserver
import sys
import threading
from io import BufferedIOBase

from .job import SetupError
from .limits import KernelLimits
from .node import ThisNode
from .remote import AGENT_PORT


def answer(node: ThisNode, requests: BufferedIOBase, replies: BufferedIOBase) -> None:
    while line := requests.readline():
        method, *arguments = json.loads(line)
        try:
            reply = {"value": getattr(node, method)(*arguments)}
        except (OSError, SetupError) as error:
            reply = {"error": str(error)}
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()


def listen(node: ThisNode) -> None:
    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            answer(node, self.rfile, self.wfile)

    server = socketserver.ThreadingTCPServer(("", AGENT_PORT), Handler)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()


def main(arguments: list[str]) -> int:
    listen(ThisNode(KernelLimits()))
    sys.stdin.buffer.read()
    return 0
