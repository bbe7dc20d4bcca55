"""A job as shell commands that a person can read and run: all of it but the watcher."""

import shlex

from matrix.core.protocol.cluster import TOOLS
from matrix.core.protocol.job import (
    BINARY,
    PROGRAM_FOLDER,
    TOOLS_FOLDER,
    Job,
    RankGroup,
    programs_in,
)


def compile_line(job: Job) -> str:
    if "script" in job:
        return ""
    binaries, commands = _binary_names(job), {}
    for program in programs_in(job["workload"]):
        binary = binaries[program["key"]]
        commands[binary] = shlex.join(binary if w == BINARY else w for w in program["compile"])
    return " && ".join(commands.values())


def launch_line(job: Job) -> str:
    stdin = job["workload"].get("stdin")
    if "script" in job:
        command = job["script"]["command"]
        return f"({command}) < {shlex.quote(stdin)}" if stdin else command
    line = _launcher_line(job)
    return f"{line} < {shlex.quote(stdin)}" if stdin else line


def _launcher_line(job: Job) -> str:
    words = job["workload"].get("launcher", job["launcher"]["command"])
    launcher = shlex.join(word.replace(TOOLS_FOLDER, TOOLS) for word in words)
    binaries = _binary_names(job)
    *earlier, last = job["workload"]["groups"]
    if not earlier:
        return f"{launcher} {_start(last, binaries)}"
    rank = ""
    for name in reversed(job["launcher"]["rank_variables"]):
        rank = f"${{{name}:-{rank}}}" if rank else f"${name}"
    choices, ranks = [], 0
    for group in earlier:
        ranks += group["count"]
        choices.append(f'[ "{rank}" -lt {ranks} ] && exec {_start(group, binaries)}')
    choices.append(f"exec {_start(last, binaries)}")
    return f"{launcher} sh -c {shlex.quote('; '.join(choices))}"


def shell_script(job: Job) -> str:
    variables = dict(job["environment"])
    if "script" in job:
        variables |= job["workload"]["groups"][0]["variables"]
    exports = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    if "script" in job:
        return "\n".join(["#!/bin/bash", *exports, launch_line(job), ""])
    return "\n".join(["#!/bin/sh -e", *exports, compile_line(job), launch_line(job), ""])


def _binary_names(job: Job) -> dict[str, str]:
    """Return a file name for each program's key, since the commands share one folder."""
    keys = list(dict.fromkeys(program["key"] for program in programs_in(job["workload"])))
    if len(keys) == 1:
        return {keys[0]: BINARY}
    return {key: f"{BINARY}-{number}" for number, key in enumerate(keys, 1)}


def _start(group: RankGroup, binaries: dict[str, str]) -> str:
    words = list(group["start"])
    if group["variables"]:
        words[:0] = ["env", *(f"{name}={value}" for name, value in group["variables"].items())]
    binary = f"./{binaries[group['program']['key']]}"
    words = [word.replace(f"{PROGRAM_FOLDER}/{BINARY}", binary) for word in words]
    return shlex.join(word.replace(PROGRAM_FOLDER, ".") for word in words)
