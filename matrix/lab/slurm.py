"""Sends a grid's shards out as a Slurm job array, and takes their results back."""

import base64
import json
import logging
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matrix.core.adapters import adapter_for
from matrix.core.errors import BrokenError, MatrixError, UsageError
from matrix.core.files import write_atomically
from matrix.core.model.cell import Cell, Input
from matrix.core.model.reproducer import Reproducer
from matrix.core.model.tree import read_tar
from matrix.core.text import plural, with_last_line
from matrix.inputs.shards import split
from matrix.lab.lab import Lab, LabOptions
from matrix.results.folder import ResultsFolder, ResultsWriter, writing
from matrix.results.merge import credit_references, take_in
from matrix.results.sources import store_tree

log = logging.getLogger(__name__)

_FOLDER = "slurm"  # in the results folder
_POLL_SECONDS = (1, 30)  # at first, and at most
_MOST_SILENT_SECONDS = 600
_CANCEL_TIMEOUT_SECONDS = 15
# Bytes are stored as an object with this key, which no file or variable can have as its name.
_BYTES = "\0base64"


def run_as_jobs(cells: Sequence[Cell], count: int, sbatch_flags: Sequence[str], lab: Lab) -> None:
    """Run the cells as at most `count` jobs, each of which reads its cells from a file."""
    if not cells:
        return
    _install_here(cells, lab)
    shards = dict(enumerate(filter(None, split(cells, count)), 1))
    whole = lab.folder
    place = whole.path.absolute() / _FOLDER / uuid.uuid4().hex[:8]
    for index, own in shards.items():
        write_cells(place / str(index) / "cells.json", _with_stored_trees(own, whole))
        _hand_over_runs(own, lab, place / str(index))
    job, on_its_cluster = _submit(list(shards), _job_flags(lab.options), sbatch_flags, place)
    try:
        size = plural(len(shards), "shard")
        lab.observer.note(f"Slurm job {job} has {size}; its logs are in {place}")
        _wait_for(job, on_its_cluster)
    except BaseException:
        _slurm("scancel", *on_its_cluster, job)
        # A cancelled job saves its last results before it ends.
        _wait_for(job, on_its_cluster, timeout=_CANCEL_TIMEOUT_SECONDS)
        raise
    finally:
        taken = {index: _take_results(place / str(index), whole) for index in shards}
    for index, own in shards.items():
        output = ResultsFolder(place).text(f"{index}.log")
        message = with_last_line(f"Slurm job {job}_{index} ended before this cell did", output)
        for cell in own:
            if cell.id not in (taken[index] or ()):
                lab.record_broken(cell, message, output)
    credit_references([cell.id for cell in cells], whole)
    # A job's folder is removed only when all that it holds is safely in ours.
    whole.save()
    for index in shards:
        if taken[index] is not None:
            shutil.rmtree(place / str(index), ignore_errors=True)


def recover_results(cells: Sequence[Cell], lab: Lab) -> None:
    """Take in the runs that jobs made after their driver had gone."""
    whole = lab.folder

    def runs_in(folder: ResultsFolder, cell: Cell) -> set[object]:
        result = folder.results.get(cell.id)
        runs = lab.runs_that_count(result, cell) if result else ()
        return {run.identity for run in runs}

    def is_ahead(part: ResultsFolder, cell: Cell) -> bool:
        return cell.id in part.results and not runs_in(part, cell) <= runs_in(whole, cell)

    for path in sorted(whole.path.glob(f"{_FOLDER}/*/*/")):
        try:
            part = ResultsFolder(path)
            ahead = [part.results[cell.id] for cell in cells if is_ahead(part, cell)]
            take_in(part, whole, ahead)
        except (MatrixError, OSError) as error:
            log.info("cannot recover the results in %s: %s", path, error)
            continue
        log.info("recovered %s from %s", plural(len(ahead), "cell"), path)


def _with_stored_trees(cells: Sequence[Cell], folder: ResultsWriter) -> list[Cell]:
    """Jobs read the files from the results folder, since they may not see this machine's cache."""
    stored = {}
    for name, reproducer in {cell.reproducer.name: cell.reproducer for cell in cells}.items():
        entries = read_tar(folder.file(store_tree(reproducer.files, folder)).absolute()).entries
        stored[name] = replace(reproducer, files=replace(reproducer.files, entries=entries))
    return [replace(cell, reproducer=stored[cell.reproducer.name]) for cell in cells]


def _hand_over_runs(cells: Sequence[Cell], lab: Lab, path: Path) -> None:
    """Put the runs that a job is to go on from into its folder."""
    whole = lab.folder
    begun = [whole.results[cell.id] for cell in cells if cell.id in lab.continued]
    if begun:
        with writing(path) as part:
            take_in(whole, part, [replace(result, failed_attempt=None) for result in begun])


def _take_results(path: Path, whole: ResultsWriter) -> set[str] | None:
    """Copy a job's results into ours and return the ids of the cells that it ended.

    Return None if they cannot be read.
    """
    try:
        part = ResultsFolder(path)
        take_in(part, whole, list(part.results.values()))
    except (UsageError, OSError) as error:
        # One damaged folder must not cost the results of the other jobs.
        with path.with_suffix(".log").open("a", encoding="utf-8", errors="replace") as output:
            print(f"mpi-matrix: cannot take in the job's results: {error}", file=output)
        return None
    log.info("took %s from %s", plural(len(part.results), "cell"), path)
    return {name for name, result in part.results.items() if not result.latest.is_partial}


def _install_here(cells: Sequence[Cell], lab: Lab) -> None:
    """Install the builds before the jobs start, since compute nodes often have no network."""
    for cell in cells:
        try:
            lab.install(cell)
        except MatrixError as error:
            # The job tries again, and records the cause with the cell.
            log.info("nothing was installed for %s: %s", cell.id, error)
    lab.observer.running(None)


def _job_flags(options: LabOptions) -> list[str]:
    names = ("engine", "base_image", "image_cache", "jobs")
    values = {name.replace("_", "-"): getattr(options, name) for name in names}
    flags = [f"--{name}={value}" for name, value in values.items() if value]
    return [*flags, "--verbose"] if log.isEnabledFor(logging.DEBUG) else flags


def _submit(
    indices: list[int], job_flags: Sequence[str], sbatch_flags: Sequence[str], place: Path
) -> tuple[str, list[str]]:
    """Submit the job array. Return its id, and the flags that name the cluster that has it."""
    start = shlex.join([sys.executable, "-P", "-m", "matrix", "run-job", *job_flags])
    folder = f'{shlex.quote(str(place))}/"$SLURM_ARRAY_TASK_ID"'
    script = f"exec {start} --results={folder} {folder}/cells.json"
    done = _slurm(
        "sbatch",
        "--job-name=mpi-matrix",
        *sbatch_flags,
        "--parsable",
        f"--array={','.join(map(str, indices))}",
        f"--output={str(place).replace('%', '%%')}/%a.log",
        f"--wrap={script}",
    )
    if done.returncode:
        raise BrokenError(f"sbatch refused the job: {done.stderr.strip()}")
    # A site's sbatch may print a banner too.
    found = re.findall(r"^(\d+)(?:;(\S+))?$", done.stdout, re.MULTILINE)
    if not found:
        raise BrokenError(with_last_line("sbatch printed no job id", done.stdout))
    job, cluster = found[-1]
    return job, [f"--clusters={cluster}"] if cluster else []


def _wait_for(job: str, on_its_cluster: list[str], timeout: float = math.inf) -> None:
    """Return when the job has left the queue, or after `timeout` seconds."""
    began = answered = time.monotonic()
    while time.monotonic() - began < timeout:
        asked = _slurm("squeue", *on_its_cluster, "--noheader", "--format=%T", f"--jobs={job}")
        states = re.sub(r"(?m)^CLUSTER: .*", "", asked.stdout).strip()
        # squeue no longer knows a job that ended a while ago.
        if "Invalid job id" in asked.stderr or not (asked.returncode or states):
            return
        if not asked.returncode:
            answered = time.monotonic()
        elif time.monotonic() - answered > _MOST_SILENT_SECONDS:
            raise BrokenError(with_last_line("squeue no longer answers", asked.stderr))
        least, most = _POLL_SECONDS
        time.sleep(min(least + (time.monotonic() - began) / 30, most))


def _slurm(*command: str) -> subprocess.CompletedProcess[str]:
    # The user's defaults for squeue could hide the job.
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    log.debug("running %s", shlex.join(command))
    try:
        return subprocess.run(command, env=variables, capture_output=True, text=True)
    except FileNotFoundError:
        raise UsageError(f"--slurm needs `{command[0]}`, which is not on PATH") from None


def write_cells(path: Path, cells: Sequence[Cell]) -> None:
    """Write the cells, with each input once, and each reproducer, which its name identifies."""
    reproducers = {cell.reproducer.name: cell.reproducer for cell in cells}
    inputs = list(dict.fromkeys(cell.input for cell in cells))
    document = {
        "inputs": adapter_for(list[Input | None]).dump_python(inputs),
        "reproducers": adapter_for(dict[str, Reproducer]).dump_python(reproducers),
        "cells": [
            adapter_for(Cell).dump_python(cell, exclude={"reproducer", "input"})
            | {"reproducer": cell.reproducer.name, "input": inputs.index(cell.input)}
            for cell in cells
        ],
    }
    # Unlike pydantic's own JSON, this keeps names and arguments that are not valid UTF-8.
    write_atomically(path, json.dumps(document, default=_encode).encode(), 0o600)


def read_cells(path: Path) -> list[Cell]:
    try:
        document = json.loads(path.read_bytes(), object_hook=_decode_bytes)
        reproducers = adapter_for(dict[str, Reproducer]).validate_python(document["reproducers"])
        inputs = adapter_for(list[Input | None]).validate_python(document["inputs"])
        return [
            adapter_for(Cell).validate_python(
                cell
                | {"reproducer": reproducers[cell["reproducer"]], "input": inputs[cell["input"]]}
            )
            for cell in document["cells"]
        ]
    except OSError as error:
        raise UsageError(f"cannot read the cells in {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"{path} is not a file of cells that this release wrote") from None


def _encode(value: bytes) -> object:
    return {_BYTES: base64.b64encode(value).decode()}


def _decode_bytes(table: dict[str, str]) -> object:
    if _BYTES in table:
        return base64.b64decode(table[_BYTES])
    return table
