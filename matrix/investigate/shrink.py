"""Makes a failing cell smaller: fewer ranks, fewer settings, less source."""

import base64
import contextlib
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from matrix.core.errors import BrokenError, UsageError
from matrix.core.model.answers import ShrinkAnswer, premises_of
from matrix.core.model.build import Build
from matrix.core.model.cell import Cell
from matrix.core.model.host import Ability
from matrix.core.model.image import ImagePart, ImageRequest, Installation
from matrix.core.model.reproducer import VARIANT, Language
from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.protocol.messages import ReduceRequest
from matrix.images.toolchain import REDUCER
from matrix.inputs.builds import catalogue, select, with_content
from matrix.inputs.expand import name_beside
from matrix.inputs.grids import load_matrix_file
from matrix.investigate.check import in_quick_environment, suits_valgrind, with_checker
from matrix.lab.lab import Lab
from matrix.lab.permissions import remember_privileges
from matrix.lab.plan import check_available, plan_cell
from matrix.lab.rerun import names_taken
from matrix.lab.trials import Failure, Reproduces, is_a_pass
from matrix.platforms.families import DEFAULT_FAMILIES
from matrix.platforms.settings import CHECKERS
from matrix.results.cases import case_of
from matrix.results.checks import blame_answers, checker_of, was_checked
from matrix.results.folder import ResultsFolder
from matrix.results.sources import store_source

DEFAULT_BUDGET = 900
_REDUCER_GIB = 2
_RANK_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
# Many candidates hang, and each would cost the whole time limit.
_LEAST_SECONDS, _TIMES_THE_ORIGINAL = 2, 4
# A leak harms nothing, and freeing handles is most of what can go from a small program.
_HARMLESS = "leak"
_MOVED = b"The variables, flags and arguments that this program needs are options of its cell.\n"

# It gets the best cell so far, the number of tries, and the seconds that are left.
OnTry = Callable[[Cell, int, float], None]


class ShrinkInterrupt(KeyboardInterrupt):
    def __init__(self, answer: ShrinkAnswer) -> None:
        self.answer = answer  # the best so far


def shrink(
    lab: Lab,
    result: Result,
    good_builds: Sequence[Build],
    budget: float = DEFAULT_BUDGET,
    on_try: OnTry = lambda best, tried, left: None,
) -> ShrinkAnswer:
    """Return the smallest cell that fails as `result` does, and passes on a good build.

    That is the first of `good_builds` on which the original passes.
    """
    check_can_shrink(result)
    original = _flattened(lab.cell_of(result))
    check_available(original, lab.engine.host)
    passing = _first_good(lab, original, good_builds)
    start, failure = _measured(lab, original, result, passing)
    lab.observer.note(f"It fails on {result.mpi} and passes on {passing.mpi}.")
    guard = SoundnessGuard(lab, replace(original, build=passing.build))
    search = _Shrinker(lab, start, failure, passing.build, guard, budget, on_try)
    try:
        search.run()
    except KeyboardInterrupt:
        raise ShrinkInterrupt(_store_best(lab, result, original, search, "interrupt")) from None
    return _store_best(lab, result, original, search, "budget" if search.ran_out else "")


def check_can_shrink(result: Result) -> None:
    if result.source.project:
        raise UsageError(
            f"{result.id} is a script or a command, which compiles and launches by itself, so there"
            " is no one source or rank count to reduce. Run the program of its failing launch as"
            " a bare file, with --launcher-args, --stdin and `-- ARGS`, and shrink that cell"
        )
    if not result.verdict.is_failure or result.verdict is Verdict.NOBUILD:
        raise UsageError(f"{result.id} is `{result.verdict}`; shrink takes a failure at run time")


def good_builds(result: Result, folder: ResultsFolder, selector: str | None) -> list[Build]:
    """Return builds that may pass, best first. A near release of one family differs least."""
    builds = load_matrix_file().builds
    if selector:
        return [with_content(build) for build in reversed(select(selector, builds))]
    if reference := result.options.comparing.reference:
        return [reference]
    passing = [
        other.build
        for other in folder.results.values()
        if other.verdict is Verdict.PASS
        and (other.env, case_of(other)) == (result.env, case_of(result))
    ]
    own = result.build
    passing.sort(key=lambda b: (b.family != own.family, b.release < own.release, b.release))
    newest = [b for name in (own.family, *DEFAULT_FAMILIES) for b in select(name, builds)]
    return list({b.id: b for b in [*passing[:2], *newest] if b.id != own.id}.values())


def run_small_cell(lab: Lab, answer: ShrinkAnswer) -> Result:
    """Bring the cell that `shrink` found into the grid, beside its run on the good build."""
    original = lab.folder.find(answer.cells[0].id)
    is_permitted = lab.cell_of(original).environment_is_named
    origin, content = lab.folder.live_origin(answer.reproducer.origin), answer.reproducer.digest
    name = name_beside(f"{answer.repro}-small", origin, content, names_taken(lab.folder))
    small = lab.cell_of(replace(answer.applied_to(original), repro=name))
    small = replace(small, environment_is_named=is_permitted)
    remember_privileges([small], lab.folder.path)
    known = [*(each.build for each in lab.folder.results.values()), *catalogue()]
    good = [replace(small, build=build) for build in known if build.id == answer.good]
    return lab.ensure([small, *good[:1]])[0]


def source_of(cell: Cell) -> bytes:
    return cell.reproducer.files[cell.variant.source]


@dataclass(frozen=True)
class _Witness:
    """A checker that could follow the original, with what it said of that."""

    checker: str
    verdict: Verdict
    # Lines move as a program shrinks, so a finding is known by its kind and its MPI call.
    findings: frozenset[tuple[str, str]]

    @classmethod
    def of(cls, trial: Result) -> "_Witness":
        kinds = ((each.kind, each.call) for each in trial.findings if each.kind != _HARMLESS)
        return cls(checker_of(trial), trial.verdict, frozenset(kinds))

    def accepts(self, trial: Result) -> bool:
        """A warning counts too. Refusing a sound step costs only a longer reproducer."""
        is_no_worse = trial.verdict in (Verdict.PASS, self.verdict)
        return is_no_worse and was_checked(trial) and self.of(trial).findings <= self.findings


class SoundnessGuard:
    """Tells whether a changed program has an error that the original has not.

    The checkers run on the good build, where no finding comes from the bug itself.
    """

    def __init__(self, lab: Lab, on_good: Cell) -> None:
        self._lab, self._original = lab, on_good
        trials = self._trials(on_good, [name for name in CHECKERS if name != "valgrind"])
        if suits_valgrind(on_good, trials[0].representative_run.seconds):
            trials += self._trials(on_good, ["valgrind"])
        self._witnesses = [_Witness.of(trial) for trial in trials if was_checked(trial)]
        self.checkers = tuple(witness.checker for witness in self._witnesses)
        said = "No checker can follow this program, so a step may add an error of its own."
        if self.checkers:
            said = f"Each step is checked by: {', '.join(self.checkers)}."
        for error in blame_answers(trials)[0].errors[:1]:
            said += f" The program is at fault already ({error.kind} at {error.location or '?'})."
        lab.observer.note(said)

    def accepts(self, cell: Cell) -> bool:
        trials = self._trials(cell, self.checkers)
        return all(w.accepts(trial) for w, trial in zip(self._witnesses, trials, strict=True))

    def _trials(self, cell: Cell, checkers: Sequence[str]) -> list[Result]:
        # The short time limit of a candidate would not do under a checker.
        options = replace(cell.options, timeout=self._original.options.timeout)
        plain = in_quick_environment(replace(cell, build=self._original.build, options=options))
        return self._lab.trials([with_checker(plain, name) for name in checkers])


class _Shrinker:
    """Tries smaller cells. Its `best` always fails alike, passes on the good build and is sound."""

    def __init__(
        self,
        lab: Lab,
        start: Cell,
        failure: Failure,
        good: Build,
        guard: SoundnessGuard,
        budget: float,
        on_try: OnTry,
    ) -> None:
        self.best, self.good, self.guard = start, good, guard
        self.tried, self.ran_out = 0, False
        self._lab, self._failure, self._on_try = lab, failure, on_try
        self._deadline = time.monotonic() + budget

    def run(self) -> None:
        self._report()
        self._simplify_the_cell()
        is_c = self.best.language in (Language.C, Language.CXX) and not self.best.reproducer.build
        if is_c and Ability.IMAGES in self._lab.engine.host.abilities:
            self._reduce_source()
            self._simplify_the_cell()
        else:
            self._lab.observer.note(
                "The source stays whole: only C and C++ with no build command can be reduced,"
                " and only in an image."
            )

    def _simplify_the_cell(self) -> None:
        self._try([replace(self.best, ranks=n) for n in _RANK_COUNTS if n < self.best.ranks])
        while self._try(list(_with_one_thing_less(self.best))):
            pass

    def _reduce_source(self) -> None:
        if not self._has_time():
            return
        began = time.monotonic()
        candidates = cvise(self._lab, self.best)
        self._deadline += time.monotonic() - began  # it may have built an image
        with contextlib.closing(candidates), contextlib.suppress(StopIteration):
            source = next(candidates)
            while self._has_time():
                source = candidates.send(self._try([_with_source(self.best, source)]))

    def _try(self, candidates: list[Cell]) -> bool:
        """Take the first candidate that will do, and return whether there was one."""
        lab, failure = self._lab, self._failure
        for start in range(0, len(candidates), lab.jobs):
            if not self._has_time():
                break
            batch = candidates[start : start + lab.jobs]
            answers = zip(batch, lab.reproduces(batch, failure), strict=True)
            failing = (cell for cell, answer in answers if answer is Reproduces.YES)
            found = next(filter(self._is_sound, failing), None)
            if found:
                self.best = min(found, self.best, key=_length)
            self.tried += len(batch)
            self._report()
            if found:
                return True
        return False

    def _is_sound(self, cell: Cell) -> bool:
        (passes,) = self._lab.passes([replace(cell, build=self.good)], self._failure)
        return passes and self.guard.accepts(cell)

    def _report(self) -> None:
        self._on_try(self.best, self.tried, self._deadline - time.monotonic())

    def _has_time(self) -> bool:
        self.ran_out = time.monotonic() > self._deadline
        return not self.ran_out


def cvise(lab: Lab, cell: Cell) -> Generator[bytes, bool, None]:
    """Install C-Vise, and return its candidates. Each `send` says whether the last one will do."""
    # Whatever the environment, candidates are only formatted and compiled here.
    variant = {key: value for key, value in cell.settings.items() if key == VARIANT}
    options = replace(cell.options, memory=_REDUCER_GIB)
    cell = replace(cell, environment="single", settings=variant, options=options)

    def with_the_reducer(request: ImageRequest) -> Installation:
        return lab.installer.install(replace(request, parts=(ImagePart("cvise", REDUCER),)))

    plan = plan_cell(cell, lab.engine.host, with_the_reducer)
    include = {"CVISE_INCLUDE_PATH": f"{plan.installation.prefix}/include"}
    request = ReduceRequest(
        kind="reduce",
        program=plan.job["workload"]["groups"][0]["program"],
        environment=plan.job["environment"] | include,
        last_was_good=False,
    )

    def candidates() -> Generator[bytes, bool, None]:
        with contextlib.closing(lab.engine.open(plan.session)) as session:
            session.send_tree(cell.reproducer.files)
            while True:
                reply = session.reduce(request)
                if reply.error:
                    raise BrokenError(reply.error)
                if reply.candidate is None:
                    return
                request["last_was_good"] = yield base64.b64decode(reply.candidate)

    return candidates()


def _first_good(lab: Lab, cell: Cell, builds: Sequence[Build]) -> Result:
    for build in builds:
        (trial,) = lab.trials([replace(cell, build=build, repeat=1)])
        if all(map(is_a_pass, trial.runs)):
            return trial
    message = (
        f"shrink needs a build on which the program passes, and {trial.mpi} gives"
        f" `{trial.verdict}`; name one with --good. {trial.reason}"
    )
    raise BrokenError(message) if trial.verdict is Verdict.BROKEN else UsageError(message)


def _measured(lab: Lab, cell: Cell, result: Result, passing: Result) -> tuple[Cell, Failure]:
    """Return the cell with as short a time limit as will do, and its failure."""
    seconds = passing.representative_run.seconds
    if result.verdict is not Verdict.HANG:
        seconds = max(seconds, result.representative_run.seconds)
    limit = min(cell.timeout, _LEAST_SECONDS + _TIMES_THE_ORIGINAL * seconds)
    for each in (replace(cell, options=replace(cell.options, timeout=limit)), cell):
        if failure := lab.measure(each, like=result):
            return each, failure
    raise UsageError(
        f"{result.id} no longer fails as it did; if it is a race, run it with --repeat"
    )


def _store_best(
    lab: Lab,
    result: Result,
    original: Cell,
    search: _Shrinker,
    stopped_by: Literal["", "budget", "interrupt"],
) -> ShrinkAnswer:
    """A search that was cut short does not replace an earlier one that got further."""
    best, cells = search.best, premises_of([result])
    source = _without_spaces(source_of(best))
    if source == _without_spaces(source_of(original)):  # it was only formatted
        best = replace(best, reproducer=original.reproducer)
    shrunk = (each for each in lab.folder.answers if isinstance(each, ShrinkAnswer))
    for earlier in shrunk if stopped_by else ():
        if earlier.cells == cells and lab.folder.has(earlier.source):
            size = len(_without_spaces(lab.folder.content(earlier.source))), earlier.ranks
            if size <= (len(source), best.ranks):
                return earlier
    copy = f"sources/{best.reproducer.digest}"
    origin = lab.folder.file(copy).absolute() / best.reproducer.entry
    small = replace(best.reproducer, origin=str(origin))
    answer = ShrinkAnswer(
        repro=result.repro,
        cells=cells,
        source=f"{copy}/{best.variant.source}",
        ranks=best.ranks,
        reproducer=store_source(small, lab.folder),
        settings=best.settings,
        options=replace(best.options, args=best.args or None, timeout=original.options.timeout),
        lines=len(source_of(best).splitlines()),
        original_lines=len(source_of(original).splitlines()),
        good=search.good.id,
        checkers=search.guard.checkers,
        tried=search.tried,
        stopped_by=stopped_by,
    )
    return lab.store(answer)


def _flattened(cell: Cell) -> Cell:
    """Turn the variant's variables, flags and arguments into options, which can be dropped."""
    options = replace(cell.options, variables=cell.variables, cflags=cell.cflags, args=cell.args)
    bare = replace(cell.variant, variables={}, cflags=(), args=())
    variants = dict.fromkeys(cell.reproducer.variants, bare)
    files = cell.reproducer.files
    if variants != cell.reproducer.variants:
        # A reproducer is stored under the digest of its files, so these must differ too.
        files = files.with_files({"shrunk.txt": _MOVED})
    reproducer = replace(cell.reproducer, variants=variants, files=files)
    return replace(cell, options=options, reproducer=reproducer)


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


def _with_source(cell: Cell, content: bytes) -> Cell:
    files = cell.reproducer.files.with_files({cell.variant.source: content})
    return replace(cell, reproducer=replace(cell.reproducer, files=files))


def _length(cell: Cell) -> int:
    return len(_without_spaces(source_of(cell)))


def _without_spaces(source: bytes) -> bytes:
    return b"".join(source.split())
