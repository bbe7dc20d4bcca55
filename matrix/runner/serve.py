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
from pathlib import Path
from typing import Any

from . import leftovers, replay
from .cell import nodes_of, run_job
from .cluster import Nodes
from .inventory import inventory
from .job import Cluster, SetupError
from .reduce import Reduction


def main(arguments: list[str]) -> int:
    root, cluster = Path(arguments[0]), json.loads(arguments[1])
    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    nodes = nodes_of(cluster, root)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_read_until_closed, args=(requests,), daemon=True).start()
    try:
        _serve(requests, nodes, cluster)
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    except Exception:
        traceback.print_exc()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # A container's end takes all with it. Elsewhere the further arguments are folders of ours.
    for folder in arguments[2:]:
        with contextlib.suppress(OSError, SetupError):
            nodes.here.sweep()
            leftovers.remove(Path(folder))
    os._exit(0)  # an orderly exit would wait for the thread that reads


def _serve(requests: queue.SimpleQueue[dict[str, Any]], nodes: Nodes, cluster: Cluster) -> None:
    reduction = None
    while True:
        request = requests.get()
        if "stage" in request:
            reply: dict[str, object] = {
                "folder": str(replay.stage(request["stage"], cluster, nodes.root))
            }
        elif "inventory" in request:
            reply = {"text": inventory(request["inventory"], request["job"])}
        elif "reduce" in request:
            reduction = reduction or Reduction(request["reduce"], nodes.root)
            try:
                reply = {"candidate": reduction.next_candidate(request["good"])}
            except SetupError as error:
                reply = {"error": str(error)}
        else:
            reply = {"report": run_job(request["run"], nodes), "reusable": _reset(nodes)}
        print(json.dumps(reply), flush=True)


def _reset(nodes: Nodes) -> bool:
    try:
        nodes.sweep()
        nodes.reset()
    except (OSError, SetupError):
        return False
    return True


def _read_until_closed(requests: queue.SimpleQueue[dict[str, Any]]) -> None:
    with contextlib.suppress(ValueError):  # the driver died in mid-line
        for line in sys.stdin.buffer:
            requests.put(json.loads(line))
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
