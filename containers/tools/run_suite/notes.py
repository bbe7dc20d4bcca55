"""The files through which `run-tests` and its ranks tell each other of a launch's tests.

They are files, so that they outlive a crash and need no MPI.
"""

import contextlib
import json
import os
from collections import defaultdict
from dataclasses import dataclass, field

ALONE = 0  # the size of a test that makes launches itself, and so runs under no launcher


@dataclass
class RankNotes:
    listing: list | None = None  # the tests that it collected
    host: str = ""
    unrun_files: dict = field(default_factory=dict)  # and folders, with a JUnit mark and a reason
    begun: list = field(default_factory=list)  # files that it imported, and then tests
    ends: dict = field(default_factory=dict)
    fault: str = ""  # of pytest itself, or of its use
    has_left: bool = False  # after a failure
    position: int = 0  # in its file

    @property
    def current(self):
        """Return the file or the test that it has begun and not ended, if there is one."""
        return next((name for name in self.begun[-1:] if name not in self.ends), None)

    def has_failed(self, name):
        return name in self.ends and self.ends[name]["outcome"] == "failed"


class Notes:
    def __init__(self, folder):
        self.folder, self._ranks = folder, defaultdict(RankNotes)

    def begin(self, size, plan, done, isolates_up_to):
        self.folder.mkdir(parents=True)
        order = {"size": size, "plan": plan, "done": done, "isolates_up_to": isolates_up_to}
        (self.folder / "order.json").write_text(json.dumps(order))
        for rank in range(size or 1):
            (self.folder / f"{rank}.log").touch()
        self.size = size

    def order(self):
        order = json.loads((self.folder / "order.json").read_text())
        self.size = order["size"]
        return order

    def add(self, rank, **note):
        with (self.folder / f"{rank}.log").open("a") as log:
            log.write(f"{json.dumps(note)}\n")

    def agree(self, question, answer):
        """Return the answer of the first rank that gave one."""
        with contextlib.suppress(FileExistsError):
            os.symlink(json.dumps(answer), self.folder / question)
        return json.loads(os.readlink(self.folder / question))

    def agree_on_listings(self):
        """A rank may never list the tests, since it serves the others from its first import."""
        self.agree("listed", [n for n, each in enumerate(self.read()) if each.listing is not None])

    def plan(self):
        """Return the tests that the ranks have agreed on, or None if they did not get so far."""
        if not os.path.lexists(self.folder / "listed"):
            return None
        ranks = self.read()
        return plan_of([ranks[number].listing for number in self.agree("listed", [])])

    def read(self):
        """Return all that each rank has noted so far."""
        return [self._read(rank) for rank in range(self.size or 1)]

    def _read(self, rank):
        known = self._ranks[rank]
        with (self.folder / f"{rank}.log").open("rb") as log:
            log.seek(known.position)
            lines = log.read().split(b"\n")[:-1]  # the rest is still being written
        for line in lines:
            known.position += len(line) + 1
            note = json.loads(line)
            if "begins" in note:
                known.begun.append(note["begins"])
            elif "ends" in note:
                known.ends[note["ends"]] = note
            else:
                vars(known).update(note)
        return known


def by_function(tests):
    functions = defaultdict(list)
    for test in tests:
        functions[test["function"]].append(test)
    return functions


def plan_of(listings):
    """Return every test that some rank has, in the order of the first, under one name for all.

    Where the ranks name a function's parameters differently, as they do random ones, a test is
    named by its place among the function's.
    """
    ranks = [by_function(listing) for listing in listings]
    differing = {
        function
        for function in set().union(*ranks)
        if len({frozenset(t["name"] for t in each[function]) for each in ranks if function in each})
        > 1
    }
    plan = {}
    for test in (test for listing in listings for test in listing):
        function = test["function"]
        name = f"{function}[#{test['place']}]" if function in differing else test["name"]
        plan.setdefault(name, test | {"name": name})
    return list(plan.values())


def matches(plan, listing):
    """Return, for each name of the plan, the index of that test in a rank's own listing."""
    by_name = {test["name"]: index for index, test in enumerate(listing)}
    by_place = {(test["function"], test["place"]): index for index, test in enumerate(listing)}
    found = {}
    for function, tests in by_function(plan).items():
        are_named = all(test["name"] in by_name for test in tests)
        for test in tests:
            place = function, test["place"]
            found[test["name"]] = by_name[test["name"]] if are_named else by_place.get(place)
    return found
