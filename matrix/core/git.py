"""Starts git on the host. A checkout may be a download, so nothing in it may name a program."""

import os
import subprocess
from pathlib import Path

from matrix.core.errors import UsageError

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


def tree_files(folder: Path) -> list[str]:
    """Return the folder's files. In a git checkout, those that git ignores are left out."""
    if not (folder / ".git").exists():
        found = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
        return sorted(str(path.relative_to(folder)) for path in found)
    # A hidden file that git does not track may be private, and the source goes into bundles.
    untracked = _git_files(folder, "-o", "--exclude-standard", "-x", ".*", "-x", "!.*ignore")
    names = _git_files(folder, "--recurse-submodules") | untracked
    _check_case(folder, names)
    return sorted(n for n in names if (folder / n).is_symlink() or (folder / n).is_file())


def _check_case(folder: Path, names: set[str]) -> None:
    """Refuse a checkout in which two of git's files are one, since its disk ignores case."""
    if not (folder / ".GIT").exists():
        return
    seen: dict[str, str] = {}
    for name in sorted(names):
        twin = seen.setdefault(name.casefold(), name)
        if twin != name:
            raise UsageError(
                f"the disk of {folder} ignores case, so it cannot hold both {twin} and {name};"
                " use another disk for it (for `bisect`, set MPI_MATRIX_CACHE)"
            )


def _git_files(folder: Path, *options: str) -> set[str]:
    return set(git(folder, "ls-files", "-z", *options).stdout.split("\0")[:-1])
