"""What a process has before it starts: our preloaded libraries, and a harmless process id."""

import shutil
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from matrix.core.protocol.job import BINARY, Program

# Both are well above what launchers, watchers and threads take before the last rank has started.
_IDS_FOR_A_LAUNCH = 100
_IDS_FOR_A_RANK = 20


def libraries_of(preloads: Sequence[Program], folders: Mapping[str, Path]) -> list[str]:
    """Return the path of each compiled preload. Stacks show a library under its file's name."""
    libraries = []
    for preload in preloads:
        library = folders[preload["key"]] / Path(preload["source"]).with_suffix(".so")
        if not library.exists():
            shutil.copy(library.with_name(BINARY), library)
        libraries.append(str(library))
    return libraries


def with_preloads(
    own: Mapping[str, str],
    inherited: Mapping[str, str],
    native: Sequence[str],
    foreign: Sequence[str] = (),
) -> dict[str, str]:
    """Return a process's own variables, with our libraries after any of the user's.

    Only the observer comes before those, since one of them may be the MPI itself.
    """
    variables = dict(own)

    def append(name: str, value: str) -> None:
        before = variables.get(name, inherited.get(name))
        parts = (
            [value, before]
            if value.endswith("observe.so") and name == "LD_PRELOAD"
            else [before, value]
        )
        variables[name] = ":".join(filter(None, parts))

    for library in foreign:
        variables.setdefault("QEMU_SET_ENV", "LD_PRELOAD=")
        append("QEMU_SET_ENV", library)
    for library in native:
        if " " in library:  # which separates the names in LD_PRELOAD
            append("LD_LIBRARY_PATH", str(Path(library).parent))
            append("LD_PRELOAD", Path(library).name)
        else:
            append("LD_PRELOAD", library)
    # AddressSanitizer otherwise refuses to start behind a preloaded library.
    append("ASAN_OPTIONS", "verify_asan_link_order=0")
    return variables


def without_preloads(variables: Mapping[str, str], ours: Sequence[str]) -> dict[str, str]:
    """Undo `with_preloads`, for a launcher, which may take the variables to another node."""
    names = {Path(library).name for library in ours}
    left = {name: value for name, value in variables.items() if name != "QEMU_SET_ENV"}
    preloaded = left.pop("LD_PRELOAD", "").replace(" ", ":").split(":")
    theirs = [each for each in preloaded if Path(each).name not in names]
    if any(theirs):
        left["LD_PRELOAD"] = ":".join(theirs)
    return left


def skip_ids_before_a_power_of_ten(ranks: int) -> None:
    """Keep the process ids of one launch to the same number of digits.

    Intel MPI 2021.14 fails in MPI_Init when those of its ranks differ in length. That is rare on a
    real machine, but a container counts from 1, and would make a sound program fail now and then.
    """
    needed = _IDS_FOR_A_LAUNCH + _IDS_FOR_A_RANK * ranks
    taken = _take_an_id()
    while len(str(taken)) < len(str(taken + needed)):
        earlier, taken = taken, _take_an_id()
        if taken < earlier:  # the kernel's limit came first, and it counts anew
            return


def _take_an_id() -> int:
    """Threads draw on the same ids as processes, and cost far less."""
    thread = threading.Thread()
    thread.start()
    thread.join()
    return thread.native_id or 0
