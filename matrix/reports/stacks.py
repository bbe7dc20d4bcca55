"""Shortens the stacks of a job for a reader: ranks that are alike once, and no idle threads."""

import re

from matrix.core.protocol.reason import describe_ranks
from matrix.core.text import plural

_RANK = re.compile(r"^--- (.*)\n", re.MULTILINE)
_THREAD = re.compile(r"^TID \d+:\n", re.MULTILINE)
_FRAME = re.compile(r"^#\d+ +0x[0-9a-f]+ *(.*(?:\n {4}.*)?)", re.MULTILINE)
_PROCESS_NUMBER = re.compile(r"^PID \d+ - .*\n|(?<=^Thread )\w+ ", re.MULTILINE)
_WAIT = re.compile(r"poll|select|wait|sleep|futex|^_*(?:read|accept4?|recv\w*)\b")
# An MPI call, Python code, or a line in one of the folders in which we build and run programs.
_WORK = re.compile(r"^P?MPI_|^_PyEval|\n.*/(?:program|cell)-\d+/")
_POLLING = re.compile(r"^\S*progress", re.IGNORECASE)
_INNERMOST_FRAMES = 3

_Thread = tuple[str, ...]  # its frames, innermost first


def condensed(stacks: str) -> str:
    """Return text that is not stacks of ours as it is."""
    before, *parts = _RANK.split(stacks)
    groups: dict[object, list[tuple[str, str]]] = {}
    idle = 0
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        preface, *texts = _THREAD.split(text)
        threads = [tuple(frame or "?" for frame in _FRAME.findall(each)) for each in texts]
        busy = threads[:1] + [each for each in threads[1:] if not _is_idle(each)]
        idle += len(threads) - len(busy)
        preface = _PROCESS_NUMBER.sub("", preface)
        shown = _text_of(preface, busy) if all(busy) else text
        is_spawned = not re.fullmatch(r"rank \d{1,9}", name)
        key = (preface, *map(_outside_polling, busy), name if is_spawned else "")
        groups.setdefault(key, []).append((name, shown))
    blocks = [before, *map(_block, groups.values())]
    if idle:
        blocks.append(f"[{plural(idle, 'idle thread')} left out]\n")
    return "".join(blocks)


def _is_idle(thread: _Thread) -> bool:
    waits = any(map(_WAIT.search, thread[:_INNERMOST_FRAMES]))
    return waits and not any(map(_WORK.search, thread))


def _outside_polling(thread: _Thread) -> _Thread:
    """Where in its progress loop a waiting rank is changes from moment to moment."""
    for number, frame in reversed(list(enumerate(thread))):
        if _POLLING.match(frame) and not any(map(_WORK.search, thread[: number + 1])):
            return thread[number + 1 :]
    return thread


def _text_of(preface: str, threads: list[_Thread]) -> str:
    lines = []
    for number, thread in enumerate(threads, 1):
        if len(threads) > 1:
            lines.append(f"thread {number}:\n")
        lines += [f"#{depth:<2} {frame}\n" for depth, frame in enumerate(thread)]
    return preface + "".join(lines)


def _block(ranks: list[tuple[str, str]]) -> str:
    name, text = ranks[0]
    if len(ranks) == 1:
        return f"--- {name}\n{text}"
    title = describe_ranks([int(each.split()[1]) for each, _ in ranks])
    if any(other != text for _, other in ranks):
        title += f", which differ only inside the MPI's polling; this is {name}"
    return f"--- {title}\n{text}"
