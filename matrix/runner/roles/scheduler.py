"""The `sbatch`, `qsub`, `bsub` and `salloc` of a script. A job runs at once, here."""

import contextlib
import itertools
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from matrix.core.protocol.batch import (
    JOB_ID,
    SUBMIT_FOLDERS,
    Header,
    directives_in,
    read_header,
    read_submission,
    uses_its_log,
)
from matrix.core.protocol.job import Batch
from matrix.core.protocol.placement import LayoutError
from matrix.core.protocol.shebang import interpreter_of
from matrix.runner.scripts import mailbox

_INDEXES = ("SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX", "PBS_ARRAYID", "SGE_TASK_ID")
_POLL_SECONDS = 0.05


def main(arguments: list[str]) -> int:
    context_path, name, *words = arguments
    batch = mailbox.read_context(context_path)["script"]["batch"]
    try:
        return _submit(name, words, batch, os.path.dirname(context_path))
    except (OSError, LayoutError) as error:
        # As the handler for a command that is not found does, so that the cell cannot pass.
        with open(os.environ["MPI_MATRIX_UNSTARTED"], "a") as log:
            print(f"0 refused 0 {shlex.join([name, *words])!r} did not run: {error}", file=log)
        print(f"{name}: {error}", file=sys.stderr)
        return 1


def _submit(name: str, words: list[str], batch: Batch, scratch: str) -> int:
    flags, command = read_submission(name, words)
    script, path = b"", ""
    if name != "salloc" and not {"-I", "-Is", "--version"} & set(words):
        if not command:
            with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
                copy.write(sys.stdin.buffer.read())
            command = [copy.name]
        if command[:2] != ["sh", "-c"]:
            path = os.path.join(os.curdir, os.path.normpath(command[0]))
            script = Path(path).read_bytes()
            command = [*interpreter_of(script), path, *command[1:]]
    header = read_header([*directives_in(script.decode(errors="replace")), flags])
    if name == "sbatch" and uses_its_log(script):
        header.options.setdefault("output", "slurm-%A_%a.out" if header.array else "slurm-%j.out")
    job = header.job()
    if job and batch["size"] not in (None, [job.ranks, job.nodes]):
        advice = "run its script by itself, or give all jobs one size with --set layout"
        raise LayoutError(f"it asks for other ranks or nodes than the cell's job; {advice}", [2])
    if not command:
        return 0
    variables = {**os.environ, **header.exported, **dict.fromkeys(SUBMIT_FOLDERS, os.getcwd())}
    folder = header.options.get("chdir", os.curdir)
    if os.path.isabs(folder) and not Path(folder).is_relative_to(Path.cwd()):
        folder = os.curdir  # it is on its author's cluster
    if folder != os.curdir:
        os.makedirs(folder, exist_ok=True)
        command = [os.path.abspath(word) if word == path else word for word in command]
    statuses = [_run(command, header, variables | task, folder) for task in _tasks(header)]
    if {"--parsable", "-terse"} & set(words):
        print(JOB_ID)
    return next(filter(None, statuses), 0)


def _tasks(header: Header) -> list[dict[str, str]]:
    """Return the variables of each task of an array. `--var` may have chosen one."""
    indexes = list(itertools.chain(*header.array))
    if not indexes:
        return [{}]
    whole = {"MIN": min(indexes), "MAX": max(indexes), "COUNT": len(indexes)}
    shared = {f"SLURM_ARRAY_TASK_{key}": str(value) for key, value in whole.items()}
    shared["SLURM_ARRAY_JOB_ID"] = JOB_ID
    chosen = [os.environ[name] for name in _INDEXES if name in os.environ][:1]
    return [shared | dict.fromkeys(_INDEXES, each) for each in chosen or map(str, indexes)]


def _run(command: list[str], header: Header, variables: dict[str, str], folder: str) -> int:
    """What goes to the job's files is passed on as well, for the judge to read."""
    paths = [_file_for(each, header, variables, folder) for each in ("output", "error")]
    with contextlib.ExitStack() as stack:
        files = {path: stack.enter_context(path.open("wb")) for path in paths if path}
        output, error = (files[path] if path else None for path in paths)
        streams = (sys.stdout.buffer, sys.stderr.buffer)
        readers = [(stack.enter_context(p.open("rb")), streams[paths.index(p)]) for p in files]
        job = subprocess.Popen(
            command, stdout=output, stderr=error or output, env=variables, cwd=folder
        )
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(_POLL_SECONDS)
            for reader, stream in readers:
                stream.write(reader.read())
                stream.flush()
            if job.returncode is not None:
                return job.returncode if job.returncode >= 0 else 128 - job.returncode


def _file_for(option: str, header: Header, variables: dict[str, str], folder: str) -> Path | None:
    """Return nothing for a file that is not named, or that lies on its author's cluster."""
    pattern = header.options.get(option, "")
    if not pattern or pattern.startswith(("/", "~", "$", os.pardir)) or ":" in pattern:
        return None
    values = dict.fromkeys("jJA", JOB_ID) | {"a": variables.get(_INDEXES[0], "0"), "%": "%"}
    values |= {"x": variables.get("SLURM_JOB_NAME", "job"), "u": "user", "N": os.uname().nodename}
    name = re.sub(r"%(\d?)(.)", lambda m: values.get(m[2], "0").zfill(int(m[1] or 0)), pattern)
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return None if path.is_dir() or name.endswith("/") else path
