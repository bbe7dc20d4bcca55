"""Tells a script that keeps repeating a failed launch from a suite, which must run to its end."""

from collections import Counter

from matrix.core.protocol.job import Script
from matrix.runner.scripts.mailbox import Circumstances

# The very same launch may be a retry, and launches that differ in a number may be a sweep.
_SAME_LAUNCHES, _SAME_SECONDS = 4, 10
_LIKE_FAILURES, _LIKE_SECONDS = 20, 30


class Loops:
    def __init__(self, script: Script) -> None:
        self._is_endless, self._has_junit = script["shell"]["has_an_endless_loop"], script["junit"]
        self._first_failure: dict[int, float] = {}
        self._launches: Counter[int] = Counter()  # from the first that failed
        self._failures: Counter[int] = Counter()

    def add(self, launch: Circumstances, has_failed: bool, now: float) -> bool:
        """Count a launch that has ended, and say whether the script should be ended."""
        is_a_suites = self._has_junit or launch["starter"] in ("suite", "test")
        if is_a_suites and not (self._is_endless and launch["starter"] == "script"):
            return False
        same, like = launch["identity"], launch["likeness"]
        if self._is_endless:
            same = like
        for key in {same, like}:
            if has_failed:
                self._first_failure.setdefault(key, now)
                self._failures[key] += 1
            if key in self._first_failure:
                self._launches[key] += 1
        if self._launches[same] >= _SAME_LAUNCHES:
            return now - self._first_failure[same] >= _SAME_SECONDS
        has_lasted = now - self._first_failure.get(like, now) >= _LIKE_SECONDS
        return self._failures[like] >= _LIKE_FAILURES and has_lasted
