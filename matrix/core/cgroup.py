"""Reads our own cgroup: a container's, or a batch job's. Standard library only."""

import contextlib
import functools
import re
from pathlib import Path

ROOT, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_limits() -> list[int]:
    """Return the limits in bytes of our cgroup and of those above it."""
    found = _read("memory", "memory.max", "memory.limit_in_bytes")
    return [int(text) for text in found if text.strip().isdigit()]


def memory_kills() -> int:
    """Return how many processes of our cgroup the kernel has killed for want of memory."""
    return _count("oom_kill", _read("memory", "memory.events", "memory.oom_control"))


def refused_forks() -> int:
    return _count("max", _read("pids", "pids.events", "pids.events"))


def _count(key: str, texts: list[str]) -> int:
    for text in texts:
        if found := re.search(rf"^{key} (\d+)", text, re.MULTILINE):
            return int(found[1])
    return 0


def _read(controller: str, name_in_v2: str, name_in_v1: str) -> list[str]:
    """Return a file of our cgroup and of each above it that has one, the nearest first."""
    files = _files(ROOT, _text_of(_MEMBERSHIP), controller, name_in_v2, name_in_v1)
    return list(filter(None, map(_text_of, files)))


@functools.cache  # the runner asks many times a second
def _files(
    top: Path, membership: str, controller: str, name_in_v2: str, name_in_v1: str
) -> list[Path]:
    files = []
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            root, name = top, name_in_v2
        elif controller in controllers.split(","):
            root, name = top / controller, name_in_v1
        else:
            continue
        ours = _below(root, Path(path.lstrip("/")))
        files += [root / folder / name for folder in (ours, *ours.parents)]
    return files


def _below(root: Path, path: Path) -> Path:
    """An engine may have mounted the whole hierarchy, our own cgroup, or any between them."""
    while path.parts and not (root / path).is_dir():
        path = Path(*path.parts[1:])
    return path


def _text_of(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text()
    return ""
