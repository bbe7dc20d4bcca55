"""Starts git on the host. A checkout may be a download, so nothing in it may name a program."""

import os
import subprocess
from pathlib import Path

from matrix.errors import UsageError

# Inside a hook, these name the hook's own repository.
_LOCATIONS = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
)
_OVERRIDES = (
    "core.fsmonitor=",
    f"core.hooksPath={os.devnull}",
    "core.alternateRefsCommand=true",
    "log.showSignature=false",
    "gc.auto=0",
    "maintenance.auto=false",
)
# Drivers have names of their own, by which a checkout's attributes choose them.
_DRIVERS = (
    r"^(filter\..*\.(clean|smudge|process|required)|diff\.(external|.*\.(command|textconv))"
    r"|merge\..*\.driver|hook\..*\.command)$"
)


class GitError(UsageError):
    """git is missing, or it failed."""


def git(
    folder: Path, *words: str, check: bool = True, protocols: tuple[str, ...] = ()
) -> subprocess.CompletedProcess[str]:
    """Run git in a folder. Its output is decoded as file names are.

    It may fetch only over `protocols`. Allow none in a checkout whose configuration is not ours,
    since that can name the program behind any of them.
    """
    drivers = _run(folder, ["config", "--null", "--name-only", "--get-regexp", _DRIVERS], ())
    overrides = list(_OVERRIDES)
    for key in drivers.stdout.split("\0")[:-1]:
        if "=" in key:  # where `-c` would cut it
            raise GitError(f"git's setting {key!r} in {folder} cannot be turned off")
        overrides.append(f"{key}=")
    options = [word for override in overrides for word in ("-c", override)]
    done = _run(folder, [*options, *words], protocols)
    if check and done.returncode:
        raise GitError(f"git failed in {folder}: {(done.stderr or done.stdout).strip()}")
    return done


def _run(
    folder: Path, words: list[str], protocols: tuple[str, ...]
) -> subprocess.CompletedProcess[str]:
    variables = {name: value for name, value in os.environ.items() if name not in _LOCATIONS}
    # With this one, `git config` would read another file than the other commands do.
    variables.pop("GIT_CONFIG", None)
    # A partial clone fetches what it lacks, even to list its files.
    variables |= {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ":".join(protocols)}
    try:
        done = subprocess.run(
            ["git", "--no-pager", "-C", folder, *words],
            env=variables | {"LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except FileNotFoundError:
        raise GitError("git is not installed") from None
    said = done.stderr.decode(errors="replace")
    return subprocess.CompletedProcess(done.args, done.returncode, os.fsdecode(done.stdout), said)
