"""Records the launches again, in Docker: `python -m tests.launches [BUILD...]`."""

import json
import sys
import tempfile
from dataclasses import fields, replace
from pathlib import Path
from unittest.mock import patch

from matrix.core.protocol.cluster import WORK
from matrix.engines.engine import tools
from matrix.runner.launch.records import Calls, Output, Record
from tests.command import ENDINGS, MPICH, OPENMPI, PROGRAMS, InProcessCommand
from tests.launches import FOLDER

BUILDS = [OPENMPI, "openmpi-4.1.6", MPICH, "mpich-3.2.1"]
IN_C = "segfault,assert,sigterm,abort,abort-zero,exit-early,return-11,error,talk,skip,hang"
IN_PYTHON = "python-error,python-raise"
DEFAULTS = {field.name for kind in (Calls, Output, Record) for field in fields(kind)} - {"events"}
# This is added to the runner, and leaves the judge's input where `--keep` finds it.
RECORDER = b"""
import dataclasses, json
KEYED = ("ranks", "crashes")

def judge(launch, *rules, judge=judge):
    fields = vars(launch) | {key: list(getattr(launch, key).items()) for key in KEYED}
    del fields["folder"]
    (launch.folder / "launch.json").write_text(json.dumps(fields, default=dataclasses.asdict))
    return judge(launch, *rules)
"""


def slimmed(part):
    """Leave out bulk that the judge does not read, and fields that have their defaults."""
    if "threads" in part:
        return part | {"text": "", "threads": part["threads"][:1]}
    if "stacks" in part:
        return part | {"stacks": ""}
    if "library" in part:
        part |= {"library": part["library"][:60], "executable": None}
    return {key: value for key, value in part.items() if value or key not in DEFAULTS}


def record(build, folder):
    command = InProcessCommand(folder)
    variants = ",".join([IN_C, *([IN_PYTHON] if build in (OPENMPI, MPICH) else [])])
    common = ["--mpi", build, "--keep=launch.json", "--timeout=15"]
    command.run(["run", str(ENDINGS), *common, f"--set=variant={variants}"], None, "")
    command.run(["run", str(PROGRAMS / "other-endings"), *common], None, "")
    lines = []
    for cell in sorted(command.cells(), key=lambda cell: cell["settings"]["variant"]):
        variant, run = cell["settings"]["variant"], cell["runs"][-1]
        kept = (folder / "results" / run["log"]).with_suffix(".kept") / "launch.json"
        launch = json.loads(kept.read_text().replace(f"{WORK}/", "/cell/"), object_hook=slimmed)
        diagnosis = {
            key: value for key, value in run["diagnosis"].items() if value not in (None, "", [])
        }
        lines.append(json.dumps({"variant": variant, "diagnosis": diagnosis, "launch": launch}))
        print(f"{build} {variant}: {cell['verdict']} {cell['reason']}")
    (FOLDER / f"{build}.jsonl").write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    name, files = "matrix/runner/steps/run_job.py", dict(tools())
    files[name] = replace(files[name], content=files[name].content + RECORDER)
    for build in sys.argv[1:] or BUILDS:
        with (
            patch("matrix.engines.docker.tools", lambda: files),
            tempfile.TemporaryDirectory() as folder,
        ):
            record(build, Path(folder))
