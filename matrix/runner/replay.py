"""Runs a staged cell with no driver: the `run-cell` command of `mpi-matrix shell`."""

import base64
import contextlib
import json
import tempfile
from pathlib import Path

from . import leftovers, processes
from .cell import nodes_of, run_job
from .compile import lay_out
from .job import Cluster, Job, SetupError
from .text import printable

_DESCRIPTION = ".cell.json"
_STATUSES = {"pass": 0, "skip": 0, "broken": 3}


def stage(job: Job, cluster: Cluster, root: Path) -> Path:
    folder = root / "cell"
    folder.mkdir()
    lay_out(job["programs"][0]["files"], folder)
    (folder / _DESCRIPTION).write_text(json.dumps({"job": job, "cluster": cluster}))
    return folder


def main(arguments: list[str]) -> int:
    folder = Path(arguments[0])
    description = json.loads((folder / _DESCRIPTION).read_text())
    job: Job = description["job"]
    nodes = nodes_of(description["cluster"], Path(tempfile.mkdtemp(dir=folder.parent)))
    try:
        for files in (program["files"] for program in job["programs"]):
            for name in files:
                files[name] = base64.b64encode((folder / name).read_bytes()).decode()
        report = run_job(job, nodes)
    except FileNotFoundError as error:
        print(f"run-cell: {error.filename} is missing")
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        with contextlib.suppress(SetupError):
            nodes.sweep()
        processes.end_descendants()
        leftovers.remove(nodes.root)
    print(printable(report["log"] + report["stacks"]), end="")
    print(printable(f"verdict: {report['verdict']}  {report['reason']}".strip()))
    return _STATUSES.get(report["verdict"], 1)
