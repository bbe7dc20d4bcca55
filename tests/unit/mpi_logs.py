"""Writes logs as containers/checker does, for jobs that are made up."""

import itertools
import json
from pathlib import Path

from matrix.runner.instruments.mpi import rules

WORLD, ANY = 1, -1
INT, FLOAT, BYTE, LONG, INT64 = range(1, 6)
_BASIC = {"INT": 4, "FLOAT": 4, "BYTE": 1, "LONG": 8, "INT64_T": 8}


class Rank:
    """Each call is at a line of its own in `rRANK.py`, counted from 1."""

    def __init__(self, rank, size):
        self.rank, self.calls, self.numbers = rank, 0, itertools.count(10)
        self.records = [["process", str(rank)], ["world", rank, size, WORLD]]
        for number, (name, width) in enumerate(_BASIC.items(), 1):
            self.records.append(["basic", number, f"MPI_{name}", width])

    def call(self, name, *records, after=(), returns=True, fails=False, thread=1):
        self.calls += 1
        self.records.append(["lines", self.calls, f"r{self.rank}.py:{self.calls}"])
        self.records += [["call", self.calls, thread, name, self.calls], *records]
        if returns:
            self.records += [*after, ["return", self.calls, int(fails)]]

    def transfer(self, name, mode, peer, tag=0, data=(1, INT), comm=WORLD, got=None, **how):
        number = next(self.numbers)
        record = ["transfer", number, comm, int(name[0] != "I"), mode, peer, tag, *data]
        self.call(name, record, after=[["status", number, got, tag, 0]] * (got is not None), **how)
        return number

    def send(self, peer, **how):
        return self.transfer("Send", "send", peer, **how)

    def recv(self, peer, **how):
        return self.transfer("Recv", "receive", peer, **how)

    def isend(self, peer, **how):
        return self.transfer("Isend", "send", peer, **how)

    def irecv(self, peer, **how):
        return self.transfer("Irecv", "receive", peer, **how)

    def wait(self, *operations, name="Wait", how="all", **more):
        self.call(name, *(["wait", self.calls + 1, how, [each]] for each in operations), **more)

    def collective(self, name, comm=WORLD, root=None, send=None, receive=None, **how):
        sides = [side and [side, None] for side in (send, receive)]
        self.call(name, ["collective", next(self.numbers), comm, 1, root, None, *sides], **how)

    def split(self, group):
        made = ["comm", self.calls + 1, 3, WORLD, group.index(self.rank), group, []]
        self.collective("Comm_split", after=[made])
        return 3

    def note(self, *facts):
        self.records += [["note", fact] for fact in facts]

    def finalize(self):
        self.call("Finalize", ["note", "Finalize"], ["note", "callbacks done"])


class Job:
    def __init__(self, folder: Path, size):
        self.folder, self.ranks = folder, [Rank(rank, size) for rank in range(size)]

    def write(self):
        for each in self.ranks:
            text = "".join(json.dumps(record) + "\n" for record in each.records)
            (self.folder / f"{each.rank}.calls").write_text(text)

    def finish(self):
        for each in self.ranks:
            each.finalize()
        return self.findings()

    def check(self):
        self.write()
        return rules.check_logs(self.folder, len(self.ranks), self)

    def findings(self):
        return [(each.severity, each.kind, each.location) for each in self.check().findings]

    def own_line(self, file, line):
        return f"{file}:{line}"

    def own_lines(self, module, addresses):
        return {}
