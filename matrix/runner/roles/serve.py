"""Answers a driver: one JSON request a line in, one JSON reply a line out.

The runner ends when its input closes, even in mid-cell, so nothing outlives a killed driver.
"""

import contextlib
import json
import os
import queue
import signal
import sys
import threading
import traceback
from dataclasses import asdict
from pathlib import Path

from matrix.core.files import remove_tree
from matrix.core.protocol.archive import write_files
from matrix.core.protocol.cluster import ClusterSpec
from matrix.core.protocol.job import Job
from matrix.core.protocol.messages import (
    InventoryReply,
    ProjectPieceRequest,
    ProjectReply,
    Reply,
    Request,
    RunReply,
    StageReply,
)
from matrix.core.protocol.staging import staged_files
from matrix.runner.errors import SetupError
from matrix.runner.shell.edits import Edits
from matrix.runner.steps.files import HeldTree, lay_out
from matrix.runner.steps.reduce import Reduction
from matrix.runner.steps.run_job import open_cluster, run_job
from matrix.runner.tools import inventory_from, variables_with


def main(arguments: list[str]) -> int:
    server = Server(json.loads(arguments[1]), Path(arguments[0]))
    requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_read_until_closed, args=(requests,), daemon=True).start()
    try:
        while True:
            print(json.dumps(asdict(server.answer(requests.get()))), flush=True)
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    except Exception:
        traceback.print_exc()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # A container's end takes all with it. Elsewhere the further arguments are folders of ours.
    for folder in arguments[2:]:
        with contextlib.suppress(OSError, SetupError):
            server.cluster.here.sweep()
            remove_tree(Path(folder))
    os._exit(0)  # an orderly exit would wait for the thread that reads


class Server:
    def __init__(self, spec: ClusterSpec, root: Path) -> None:
        self._spec, self._root = spec, root
        self.cluster = open_cluster(spec, root)
        self._reduction: Reduction | None = None
        self._project = HeldTree(root)

    def answer(self, request: Request) -> Reply:
        match request["kind"]:
            case "run":
                report, learned = run_job(request["job"], self.cluster)
                return RunReply(report, learned, reusable=self._reset())
            case "stage":
                return self._stage(request["job"])
            case "edits":
                return self._edits.collect()
            case "has-project":
                return ProjectReply(self._project.has(request["digest"]))
            case "project-piece":
                return self._receive(request)
            case "inventory":
                variables = variables_with(request["environment"], request["path"])
                return InventoryReply(inventory_from(request["command"], variables))
            case "reduce":
                self._reduction = self._reduction or Reduction(request, self._root)
                return self._reduction.next_candidate(request["last_was_good"])

    def _receive(self, piece: ProjectPieceRequest) -> ProjectReply:
        try:
            self._project.receive(piece)
        except OSError as error:
            return ProjectReply(is_held=False, error=error.strerror or str(error))
        return ProjectReply(is_held=piece["is_last"])

    def _stage(self, job: Job) -> StageReply:
        folder = self._root / "cell"
        lay_out(job["tree"], self.cluster.root, folder)
        write_files(staged_files(job, self._spec, str(self._root)), folder)
        self._edits = Edits(folder)
        return StageReply(str(folder))

    def _reset(self) -> bool:
        try:
            self.cluster.sweep()
            self.cluster.reset()
            self._project.drop_if_touched()
        except (OSError, SetupError):
            return False
        return True


def _read_until_closed(requests: queue.SimpleQueue[Request]) -> None:
    with contextlib.suppress(ValueError):  # the driver died in mid-line
        for line in sys.stdin.buffer:
            requests.put(json.loads(line))
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
