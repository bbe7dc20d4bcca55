"""Finds the first thing that went wrong among the processes of a job."""

import os
import signal
from dataclasses import dataclass, replace

from matrix.core.protocol.diagnosis import UNKNOWN_CALLER, Cause, Diagnosis, Place, Verdict
from matrix.core.protocol.job import ErrorPatterns
from matrix.core.protocol.limits import SKIP_STATUS
from matrix.core.text import with_detail
from matrix.runner.judge import messages
from matrix.runner.judge.messages import MpiReport, reports_in
from matrix.runner.launch.launch import Launch
from matrix.runner.launch.records import Record, signal_name
from matrix.runner.launch.running import RankId
from matrix.runner.launch.sampling import Crash
from matrix.runner.nodes.stacks import crash_place_of, place_of


@dataclass(frozen=True)
class Ending:
    diagnosis: Diagnosis
    time: float
    follows_another: bool = False  # it only shows that a peer has gone
    left_mpi_open: bool = False  # so its peers may fail for want of it

    @property
    def verdict(self) -> Verdict:
        return self.diagnosis.verdict


def first_abnormal_ending(launch: Launch, patterns: ErrorPatterns) -> Diagnosis | None:
    endings = EndingReader(launch, patterns).endings()
    survived = deaths_survived(launch)
    endings = [each for each in endings if _rank_of(each.diagnosis) not in survived]
    if not endings:
        return None
    # A rank's sockets close before its death can be seen, so a peer may complain of it first.
    endings.sort(key=lambda each: (each.follows_another, each.time))
    skips = [each for each in endings if each.verdict is Verdict.SKIP]
    if skips and endings[0].diagnosis.kind in (Cause.SKIP_STATUS, Cause.NO_FINALIZE):
        # One rank's skip hides no other's failure, unless that failure may follow from the skip.
        failures = (each for each in endings if _outranks_a_skip(each, skips))
        return next(failures, skips[0]).diagnosis
    return endings[0].diagnosis


def deaths_survived(launch: Launch) -> list[RankId]:
    """Return the ranks that a fault-tolerant job lost, and went on without."""
    if not launch.tolerates_deaths:
        return []
    dead = [rank for rank in launch.ranks if _has_died_by_itself(launch, rank)]
    others = [record for rank, record in launch.ranks.items() if rank not in dead]
    went_on = any(each.succeeded or each.calls.finalize or each.running for each in others)
    return dead if went_on else []


def _has_died_by_itself(launch: Launch, rank: RankId) -> bool:
    """Fault tolerance excuses no abort, and no failure of the MPI itself."""
    record, crash = launch.ranks[rank], launch.crashes.get(rank)
    calls = record.calls
    if calls.abort or calls.is_in_init or (calls.leaving and calls.leaving.text == "mpi"):
        return False
    if crash and crash.sample and place_of(crash.sample).mpi_call:
        return False
    return record.failed and calls.unfinalized


def _rank_of(diagnosis: Diagnosis) -> RankId | None:
    return None if diagnosis.rank is None else RankId(diagnosis.spawn, diagnosis.rank)


def _outranks_a_skip(ending: Ending, skips: list[Ending]) -> bool:
    if ending.follows_another or ending.diagnosis.kind in (Cause.SKIP_STATUS, Cause.NO_FINALIZE):
        return False
    return ending.verdict is not Verdict.ERROR or not any(skip.left_mpi_open for skip in skips)


class EndingReader:
    """Joins what the watcher and the observer saw with what the MPI said."""

    def __init__(self, launch: Launch, patterns: ErrorPatterns) -> None:
        self._launch, self._patterns = launch, patterns
        records = launch.ranks.values()
        # The observer sees no call of an MPI that is linked statically.
        self._observed = any(each.calls.started_mpi or "helper" in each.events for each in records)
        self._abort_was_seen = any(record.calls.abort for record in records)

    def endings(self) -> list[Ending]:
        launch = self._launch
        relayed: dict[RankId | None, list[MpiReport]] = {}
        for report in self._reports_in(launch.launcher):
            relayed.setdefault(self._rank_meant_by(report), []).append(report)
        endings = []
        for rank, record in launch.ranks.items():
            if ending := self._ending_of(rank, record, relayed.get(rank, [])):
                diagnosis = replace(ending.diagnosis, rank=rank.rank, spawn=rank.spawn)
                still_inside = record.calls.unfinalized or not record.calls.started_mpi
                endings.append(replace(ending, diagnosis=diagnosis, left_mpi_open=still_inside))
        if launch.is_clean or None not in relayed:
            return endings
        # The launcher prints an error after the rank has exited with it, and may not say which.
        nameless = self._from_reports(relayed[None], [])
        exits = [
            each.time
            for each in endings
            if each.diagnosis.kind is Cause.EXIT_STATUS and each.left_mpi_open
        ]
        return [replace(nameless, time=min([nameless.time, *exits])), *endings]

    def _reports_in(self, record: Record) -> list[MpiReport]:
        """An abort that we saw needs no text, which counts ranks within some communicator."""
        reports = reports_in(record.output, self._patterns)
        return [each for each in reports if each.error or not self._abort_was_seen]

    def _rank_meant_by(self, report: MpiReport) -> RankId | None:
        """Where spawned groups have the same number, the one that left MPI open first is meant."""
        ranks = self._launch.ranks
        same = [rank for rank in ranks if rank.rank == report.rank]
        if len(same) <= 1:
            return same[0] if same else None
        times = []
        for rank in same:
            record = ranks[rank]
            if record.ending and record.failed and not record.may_have_been_ended:
                times.append((record.ending.time, rank))
        return min(times)[1] if times else None

    def _ending_of(self, rank: RankId, record: Record, relayed: list[MpiReport]) -> Ending | None:
        end, calls = record.ending, record.calls
        if record.succeeded and self._observed:  # it may have printed anything
            return None
        lines = messages.own_lines(record.output.text, self._patterns)
        if calls.abort and calls.abort.text != "mpi":
            return Ending(
                self._abort(calls.abort.number, calls.abort.text, lines), calls.abort.time
            )
        own = [] if self._has_ended_itself(rank, record) else self._reports_in(record)
        reports = [*own, *relayed]
        if record.succeeded and self._launch.is_clean:
            reports = [each for each in reports if not each.error]
        if reports:
            told = self._from_reports(reports, lines)
            return replace(told, time=min(told.time, end.time)) if end else told
        if calls.abort:
            return Ending(self._abort(calls.abort.number, "mpi", lines), calls.abort.time)
        if rank in self._launch.crashes:
            return _crash(self._launch.crashes[rank], lines)
        if not end or record.succeeded:
            return None
        if "end_requested" in record.events and (record.signal or not calls.finalize):
            return None
        if "abandoned" in record.events:
            seconds = round(end.time - record.events["started"].time, 1)
            return Ending(Diagnosis(Cause.TIMEOUT, timeout=seconds), end.time)
        if record.has_an_unsigned_death:
            if self._launch.launcher.signal or "end_requested" in self._launch.launcher.events:
                return None
            return replace(_crash(Crash(end.number, end.time, None), lines), follows_another=True)
        if record.signal:
            return _crash(Crash(end.number, end.time, None), lines)
        if calls.is_in_init and end.number != SKIP_STATUS:
            return Ending(Diagnosis(Cause.MPI_ERROR, self._why_init_failed(record)), end.time)
        return Ending(self._exit(end.number, lines), end.time)

    def _has_ended_itself(self, rank: RankId, record: Record) -> bool:
        """A program may print words like the MPI's, and then exit or abort by itself."""
        if crash := self._launch.crashes.get(rank):
            thread = crash.sample["threads"][0] if crash.sample else None
            is_own = thread and thread["own"] and not thread["call"]
            return bool(is_own) and crash.signal == signal.SIGABRT and not record.calls.is_in_init
        leaving = record.calls.leaving
        return (
            leaving is not None and leaving.text not in ("", "mpi") and not record.calls.is_in_init
        )

    def _why_init_failed(self, record: Record) -> str:
        said = (each.output.text for each in (record, self._launch.launcher))
        return with_detail("MPI_Init failed", next(filter(None, map(messages.advice_in, said)), ""))

    def _from_reports(self, reports: list[MpiReport], lines: list[str]) -> Ending:
        # An error comes before the abort that the library makes of it.
        first = min(reports, key=lambda each: (not each.error, each.time))
        if first.abort_code is None:
            return Ending(Diagnosis(Cause.MPI_ERROR, first.error), first.time, first.lost_peer)
        # The observer sees every call of MPI_Abort but those within the library itself.
        caller = "mpi" if self._observed else UNKNOWN_CALLER
        return Ending(self._abort(first.abort_code, caller, lines), first.time)

    def _abort(self, code: int, caller: str, lines: list[str]) -> Diagnosis:
        abort = _in_own_words(Cause.ABORT, code, lines)
        if caller == "mpi":
            return replace(abort, kind=Cause.MPI_ABORT)
        if self._patterns["python"] and "/mpi4py/" in caller:
            # mpi4py turns an uncaught exception or sys.exit(N) into MPI_Abort.
            return self._python_ending(code, lines) or abort
        return abort if caller == "program" else replace(abort, caller=os.path.basename(caller))

    def _exit(self, status: int, lines: list[str]) -> Diagnosis:
        if status == 0:
            return Diagnosis(Cause.NO_FINALIZE)
        if status == SKIP_STATUS:
            return _skip(lines)
        special = self._python_ending(status, lines) if self._patterns["python"] else None
        return special or _in_own_words(Cause.EXIT_STATUS, status, lines)

    def _python_ending(self, status: int, lines: list[str]) -> Diagnosis | None:
        if status == SKIP_STATUS:
            return _skip(lines)
        exception = messages.last_exception(lines)
        if exception.startswith("mpi4py.MPI.Exception: "):
            return Diagnosis(Cause.MPI_ERROR, exception.removesuffix(", error stack:"))
        if module := messages.missing_module(lines):
            return Diagnosis(Cause.MISSING_MODULE, module)
        return None


def _in_own_words(cause: Cause, status: int, lines: list[str]) -> Diagnosis:
    location = messages.failing_line(lines)
    place = Place(location=location) if location else None
    return Diagnosis(cause, messages.complaint(lines), status=status, place=place)


def _skip(lines: list[str]) -> Diagnosis:
    return Diagnosis(Cause.SKIP_STATUS, lines[-1] if lines else "")


def _crash(crash: Crash, lines: list[str]) -> Ending:
    place = crash_place_of(crash.sample) if crash.sample else None
    diagnosis = Diagnosis(
        Cause.SIGNAL,
        messages.crash_cause(lines),
        signal=signal_name(crash.signal),
        place=place if place and (place.mpi_call or place.function or place.frames) else None,
    )
    return Ending(diagnosis, crash.time, follows_another=crash.signal == signal.SIGPIPE)
