"""Makes a failing cell smaller: fewer ranks, fewer settings, less source."""

import base64
import contextlib
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from matrix.core.errors import BrokenError, UsageError
from matrix.core.model.build import Build
from matrix.core.model.cell import Cell
from matrix.core.model.image import ImagePart, ImageRequest, Installation
from matrix.core.model.reproducer import VARIANT, Language
from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Checked, Finding, Verdict
from matrix.core.protocol.messages import ReduceRequest, Report
from matrix.engines.docker import DockerInstaller
from matrix.images.toolchain import REDUCER
from matrix.investigate.check import plainly_placed, suits_valgrind, under
from matrix.lab.comparing import ComparingWorker, References
from matrix.lab.plan import plan_cell
from matrix.lab.resources import SessionPool
from matrix.lab.worker import Worker, WorkerContext
from matrix.platforms.settings import CHECKERS
from matrix.results.rates import failure_rate, runs_to_be_sure
from matrix.results.signature import signature


@dataclass(frozen=True)
class Oracle:
    """The oracle accepts a cell that fails in the wanted way, and passes on a good build."""

    wanted: Hashable  # a signature
    good: Build
    runs: int  # for a failure that does not always come
    on_bad: Worker
    on_good: Worker

    def accepts(self, cell: Cell) -> bool:
        return self.fails(cell) and self.passes(cell)

    def fails(self, cell: Cell) -> bool:
        failure = first_failure(self.on_bad, cell, self.runs)
        return failure is not None and signature(failure.diagnosis) == self.wanted

    def passes(self, cell: Cell) -> bool:
        return first_failure(self.on_good, replace(cell, build=self.good), self.runs) is None


def first_failure(worker: Worker, cell: Cell, runs: int) -> Report | None:
    """Return the first of so many runs that is not a pass."""
    for _ in range(runs):
        report = run_once(worker, cell)
        if report.verdict is not Verdict.PASS:
            return report
    return None


def run_once(worker: Worker, cell: Cell) -> Report:
    return next(worker.outcomes(cell)).report


# Lines move as a program shrinks, so a finding is known by its kind and its MPI call.
_Objection = tuple[str, str]
# A leak harms nothing, and freeing handles is most of what can go from a small program.
_HARMLESS = "leak"


@dataclass(frozen=True)
class _Witness:
    """A witness is a checker that could follow the original, with what it said of that."""

    checker: str
    worker: Worker
    verdict: Verdict
    objections: frozenset[_Objection]


class SoundnessGuard:
    """The guard runs checkers on a good build, where no finding comes from the bug itself."""

    def __init__(self, original: Cell, good: Build, context: WorkerContext) -> None:
        self._good, self._timeout = good, original.options.timeout
        self._witnesses: list[_Witness] = []
        self.errors: list[Finding] = []  # of the original
        seconds = 0.0
        for checker in CHECKERS:
            if checker == "valgrind" and not suits_valgrind(original, seconds):
                continue
            worker = Worker(context)
            report = run_once(worker, self._checked(original, checker))
            seconds = seconds or report.seconds
            if report.verdict.is_judged and report.checked and not report.checked.inactive:
                objections = _objections(report.checked)
                self._witnesses.append(_Witness(checker, worker, report.verdict, objections))
                self.errors += [f for f in report.checked.findings if f.accuses_the_program]

    @property
    def checkers(self) -> list[str]:
        return [witness.checker for witness in self._witnesses]

    def accepts(self, cell: Cell) -> bool:
        """A warning counts too. Refusing a sound step costs only a longer reproducer."""
        for witness in self._witnesses:
            report = run_once(witness.worker, self._checked(cell, witness.checker))
            if report.verdict not in (Verdict.PASS, witness.verdict):
                return False
            if not report.checked or report.checked.inactive:
                return False
            if not _objections(report.checked) <= witness.objections:
                return False
        return True

    def _checked(self, cell: Cell, checker: str) -> Cell:
        # The short time limit of a candidate would not do under a checker.
        options = replace(cell.options, timeout=self._timeout)
        return under(checker, plainly_placed(replace(cell, build=self._good, options=options)))


def _objections(checked: Checked) -> frozenset[_Objection]:
    return frozenset((each.kind, each.call) for each in checked.findings if each.kind != _HARMLESS)


_MOST_RUNS = 20
_REDUCER_GIB = 2
_RANK_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
# Many candidates hang, and each would cost the whole time limit.
_LEAST_SECONDS, _TIMES_THE_ORIGINAL = 2, 4


def source_of(cell: Cell) -> bytes:
    return cell.reproducer.files[cell.variant.source]


def can_reduce_source(cell: Cell) -> bool:
    return cell.language in (Language.C, Language.CXX) and not cell.reproducer.build


def context_for(installer: DockerInstaller) -> WorkerContext:
    return WorkerContext(installer, SessionPool(installer.engine), 1)


def oracle_for(
    cell: Cell, result: Result, good_builds: Sequence[Build], context: WorkerContext
) -> tuple[Oracle, Cell]:
    """Check both builds. Also return the cell with as short a time limit as will do."""
    references = References()
    on_bad, on_good = (
        ComparingWorker(context, references, True),
        ComparingWorker(context, references, True),
    )
    build, seconds = _first_good(cell, good_builds, on_good)
    runs = runs_to_be_sure(failure_rate(result), 1, _MOST_RUNS)
    gone = UsageError(
        f"{result.id} no longer fails as it did; if it is a race, run it with --repeat"
    )
    diagnosis = result.representative_run.diagnosis
    if diagnosis.is_opaque:  # the first release stored none
        failure = first_failure(on_bad, cell, runs)
        if failure is None or failure.verdict is not result.verdict:
            raise gone
        diagnosis = failure.diagnosis
    oracle = Oracle(signature(diagnosis), build, runs, on_bad, on_good)
    if result.verdict is not Verdict.HANG:
        seconds = max(seconds, result.representative_run.seconds)
    limit = min(cell.timeout, _LEAST_SECONDS + _TIMES_THE_ORIGINAL * seconds)
    for each in (replace(cell, options=replace(cell.options, timeout=limit)), cell):
        if oracle.fails(each):
            return oracle, each
    raise gone


def _first_good(cell: Cell, builds: Sequence[Build], worker: Worker) -> tuple[Build, float]:
    """Return the first build on which the cell passes, and the seconds that it took there."""
    for build in builds:
        report = run_once(worker, replace(cell, build=build))
        if report.verdict is Verdict.PASS:
            return build, report.seconds
    message = (
        f"shrink needs a build on which the program passes, and {build.id} gives"
        f" `{report.verdict}`; name one with --good. {report.reason}"
    )
    raise BrokenError(message) if report.verdict is Verdict.BROKEN else UsageError(message)


class Shrinker:
    """A shrinker tries smaller cells. Its `best` is always one that both judges accepted."""

    def __init__(
        self,
        cell: Cell,
        oracle: Oracle,
        guard: SoundnessGuard,
        budget: float,
        on_try: Callable[[Cell, int, float], None],
    ) -> None:
        """`on_try` gets the best cell, the number of tries, and the seconds that are left."""
        self.best, self.tried, self.out_of_time = cell, 0, False
        self._oracle, self._guard, self._on_try = oracle, guard, on_try
        self._deadline = time.monotonic() + budget

    def lower_ranks(self) -> None:
        for count in (count for count in _RANK_COUNTS if count < self.best.ranks):
            if self._try(replace(self.best, ranks=count)):
                return

    def drop_what_does_not_matter(self) -> None:
        while any(map(self._try, _with_one_thing_less(self.best))):
            pass

    def reduce_source(self, installer: DockerInstaller) -> None:
        # Whatever the environment, candidates are only formatted and compiled here.
        cell = replace(self.best, environment="single", settings=_only_variant(self.best))
        cell = replace(cell, options=replace(cell.options, memory=_REDUCER_GIB))
        began = time.monotonic()

        def with_the_reducer(request: ImageRequest) -> Installation:
            return installer.install(replace(request, parts=(ImagePart("cvise", REDUCER),)))

        plan = plan_cell(cell, installer.engine.host, with_the_reducer)
        self._deadline += time.monotonic() - began
        include = {"CVISE_INCLUDE_PATH": f"{plan.installation.prefix}/include"}
        request = ReduceRequest(
            kind="reduce",
            program=plan.job["workload"]["groups"][0]["program"],
            environment=plan.job["environment"] | include,
            last_was_good=False,
        )
        with contextlib.closing(installer.engine.open(plan.session)) as session:
            session.send_tree(cell.reproducer.files)
            while self._has_time():
                reply = session.reduce(request)
                if reply.error:
                    raise BrokenError(reply.error)
                if reply.candidate is None:
                    return
                candidate = _with_source(self.best, base64.b64decode(reply.candidate))
                request["last_was_good"] = self._try(candidate)

    def _try(self, cell: Cell) -> bool:
        if not self._has_time():
            return False
        accepted = self._oracle.accepts(cell) and self._guard.accepts(cell)
        if accepted:
            self.best = min(cell, self.best, key=_length_without_spaces)
        self.tried += 1
        self._on_try(self.best, self.tried, self._deadline - time.monotonic())
        return accepted

    def _has_time(self) -> bool:
        self.out_of_time = time.monotonic() > self._deadline
        return not self.out_of_time


def flattened(cell: Cell) -> Cell:
    """Turn the variant's variables, flags and arguments into options, which can be dropped."""
    options = replace(cell.options, variables=cell.variables, cflags=cell.cflags, args=cell.args)
    bare = replace(cell.variant, variables={}, cflags=(), args=())
    variants = dict.fromkeys(cell.reproducer.variants, bare)
    return replace(cell, options=options, reproducer=replace(cell.reproducer, variants=variants))


def _with_one_thing_less(cell: Cell) -> Iterator[Cell]:
    options = cell.options
    for key in sorted(cell.settings.keys() - {VARIANT}):
        yield replace(cell, settings={k: v for k, v in cell.settings.items() if k != key})
    for name in options.variables:
        variables = {k: v for k, v in options.variables.items() if k != name}
        yield replace(cell, options=replace(options, variables=variables))
    if options.cflags:
        yield replace(cell, options=replace(options, cflags=()))
    if options.args:
        yield replace(cell, options=replace(options, args=()))


def _only_variant(cell: Cell) -> dict[str, str]:
    return {key: value for key, value in cell.settings.items() if key == VARIANT}


def _with_source(cell: Cell, content: bytes) -> Cell:
    files = cell.reproducer.files.with_files({cell.variant.source: content})
    return replace(cell, reproducer=replace(cell.reproducer, files=files))


def _length_without_spaces(cell: Cell) -> int:
    return len(b"".join(source_of(cell).split()))
