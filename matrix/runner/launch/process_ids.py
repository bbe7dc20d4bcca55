"""Keeps the process ids of one launch to the same number of digits.

Intel MPI 2021.14 fails in MPI_Init when those of its ranks differ in length. That is rare on a real
machine, but a container counts from 1, and would make a sound program fail now and then.
"""

import threading

# Both are well above what launchers, watchers and threads take before the last rank has started.
_IDS_FOR_A_LAUNCH = 100
_IDS_FOR_A_RANK = 20


def skip_ids_before_a_power_of_ten(ranks: int) -> None:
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
