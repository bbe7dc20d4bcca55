"""Puts each run into the results folder, with all that is needed to see it again."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, replace
from datetime import UTC, datetime

from matrix.core.comparing.output import without_contents
from matrix.core.model.build import Conda
from matrix.core.model.cell import Cell, Comparing
from matrix.core.model.contribution import PATHS
from matrix.core.model.digest import digest
from matrix.core.model.host import Host
from matrix.core.model.result import LaunchResult, Provenance, Result, Run, StoredSource, SuiteTest
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Verdict
from matrix.core.protocol.messages import LaunchReport, Report, SuiteTestReport
from matrix.core.protocol.reason import reason_for
from matrix.core.protocol.tuning import no_effect
from matrix.core.text import with_detail
from matrix.lab.command_lines import compile_line, launch_line, shell_script
from matrix.lab.fingerprint import RunTarget, fingerprint
from matrix.lab.plan import Plan
from matrix.lab.worker import Outcome
from matrix.platforms.families import FAMILIES
from matrix.results.folder import FAILED_ATTEMPT, ResultsWriter
from matrix.results.merge import next_number, with_history
from matrix.results.run_files import store_baseline, store_kept, store_product
from matrix.results.sources import store_input, store_source


class CellRecorder:
    """Stores one cell's runs as they finish, so an interrupt loses none."""

    def __init__(
        self, folder: ResultsWriter, host: Host, target: RunTarget, earlier: Result | None
    ) -> None:
        """`earlier` holds stored runs of the cell, which the new ones join."""
        self._folder, self._host, self._target = folder, host, target
        self._result = earlier
        self._number = 0  # of the latest run that it stored

    def add(self, outcome: Outcome) -> Result:
        """Store a run, and return its cell's result as the folder now has it."""
        result = self._add(outcome)
        if outcome.besides:
            result = add_failures(result, outcome.besides, self._folder)
            self._result = self._result and result
            self._number = self._number and next_number(result.runs) - 1
        return result

    def _add(self, outcome: Outcome) -> Result:
        outcome = _skipped_if_untested(outcome)
        cell, folder, result = outcome.cell, self._folder, self._result
        if not self._number and (kept := self._beside_the_stored_runs(outcome)):
            return kept
        is_first = result is None
        if result is None:
            result = with_history(self._first_result(outcome), folder)
        earlier = result.runs[:-1] if is_first else result.runs
        self._number = self._number + 1 if self._number else next_number(earlier)
        stem = f"cells/{cell.id}/run-{self._number}"
        kept_files, not_kept = store_kept(outcome.report.kept, stem, folder, cell.reproducer.files)
        run = replace(
            _store_run(outcome.report, stem, folder, with_contents=is_first),
            kept=kept_files,
            compared_with=outcome.compared_with,
            not_compared=outcome.not_compared,
            baseline=store_baseline(outcome.baseline, stem, folder) if outcome.baseline else None,
        )
        superseded = result.superseded
        if outcome.superseded:
            stem = f"cells/{cell.id}/superseded-{next_number(superseded)}"
            superseded += (_store_run(outcome.superseded, stem, folder),)
        result = replace(
            result,
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            warnings=tuple(dict.fromkeys([*result.warnings, *outcome.warnings, *not_kept])),
            superseded=superseded,
            options=replace(result.options, comparing=cell.options.comparing),
            failed_attempt=None,
        )
        self._result = with_runs(result, (*earlier, run), cell)
        folder.add(self._result)
        return self._result

    def _beside_the_stored_runs(self, outcome: Outcome) -> Result | None:
        """Store a first run as a failed attempt, if it must not replace what the folder has."""
        cell, report, folder = outcome.cell, outcome.report, self._folder
        stored = folder.results.get(cell.id)
        attempt = bare_run(outcome)
        # The runs that this one was to join always stay.
        options = self._result.options if self._result else cell.options
        if stored is None or not stored.should_keep_over(attempt, cell.reproducer.digest, options):
            return None
        attempt = _store_run(report, f"cells/{cell.id}/{FAILED_ATTEMPT}", folder)
        kept = replace(stored, failed_attempt=attempt, stale=False, pending=False)
        folder.add(kept)
        return kept

    def _first_result(self, outcome: Outcome) -> Result:
        cell, plan = outcome.cell, outcome.plan
        return replace(
            bare_result(cell, (bare_run(outcome),)),
            image=plan.installation.image if plan else "",
            source=store_source(cell.reproducer, self._folder),
            timeout=plan.job["workload"]["timeout"] if plan else cell.timeout,
            provenance=_provenance(plan, outcome.facts, self._host, self._folder),
            warnings=tuple(outcome.report.warnings),  # later runs would add near copies
            fingerprint=fingerprint(cell, self._target, plan.installation if plan else None),
            conditions=_conditions(plan, self._target) if plan else "",
            input=store_input(cell.input, self._folder) if cell.input else None,
            tolerance=cell.tolerance,
            base_image=self._target.base_image or "",
        )


def _skipped_if_untested(outcome: Outcome) -> Outcome:
    """A pass says nothing of a variable that the build ignores. A failure is one all the same."""
    if not outcome.unknown_variables or outcome.report.verdict is not Verdict.PASS:
        return outcome
    diagnosis = Diagnosis(Cause.UNKNOWN_VARIABLE, " or ".join(outcome.unknown_variables))
    in_the_reason = set(map(no_effect, outcome.unknown_variables))
    warnings = tuple(each for each in outcome.warnings if each not in in_the_reason)
    report = replace(outcome.report, diagnosis=diagnosis, product=None)
    return replace(outcome, report=report, warnings=warnings)


def _conditions(plan: Plan, target: RunTarget) -> str:
    """Return the fingerprint of the cell with the limits that apply, whoever set them."""
    cell, script = plan.cell, plan.job.get("script")
    options = replace(
        cell.options,
        keep=(),
        comparing=Comparing(),
        timeout=float(plan.job["workload"]["timeout"]),
        command_timeout=float(script["timeout"]) if script else None,
    )
    return fingerprint(replace(cell, options=options), target, plan.installation)


def bare_run(outcome: Outcome) -> Run:
    """Return a run without its files."""
    report = _skipped_if_untested(outcome).report
    return Run(
        report.verdict,
        report.seconds,
        "",
        report.reason,
        diagnosis=report.diagnosis,
        tests=tuple(map(_suite_test, report.tests)),
        others=report.others,
        not_compared=outcome.not_compared,
        checked=report.checked,
        finished=_now(),
    )


def bare_result(cell: Cell, runs: tuple[Run, ...]) -> Result:
    """Return a result without files or provenance."""
    return Result(
        id=cell.id,
        repro=cell.reproducer.name,
        mpi=cell.build.id,
        env=cell.environment,
        ranks=cell.ranks,
        settings=cell.settings,
        verdict=runs[0].verdict,
        expected=runs[0].verdict,
        reason="",
        image="",
        runs=runs,
        source=StoredSource("", cell.reproducer.digest, ""),
        build=cell.build,
        options=cell.options,
    ).with_runs(runs)


def _now() -> str:
    return datetime.now(UTC).isoformat()


def add_noise_run(result: Result, outcome: Outcome, folder: ResultsWriter) -> None:
    """Store a run that was to show what varies in the output. Only an unaltered failure counts."""
    result = add_failures(result, [outcome, *outcome.besides], folder)
    if outcome.is_unaltered_failure:
        return
    stem = f"cells/{result.id}/noise-{next_number(result.noise_runs)}"
    run = replace(_store_run(outcome.report, stem, folder), experiment=outcome.cell.experiment)
    warnings = result.warnings
    if run.verdict is not Verdict.PASS and not run.is_altered:
        said = f"when it ran again to show what varies in its output, it gave `{run.verdict}`"
        warnings += (with_detail(said, run.reason),)
    folder.add(replace(result, noise_runs=(*result.noise_runs, run), warnings=warnings))


def add_failures(result: Result, outcomes: Iterable[Outcome], folder: ResultsWriter) -> Result:
    """Store the unaltered failures among runs that we made for our own ends, one of each kind."""
    for outcome in (each for each in outcomes if each.is_unaltered_failure):
        if outcome.cell.id != result.id:
            run = _store_run(outcome.report, f"cells/{result.id}/reference", folder)
            result = replace(result, reference_failure=replace(run, compared_with=outcome.cell.id))
        elif result.lacks(bare_run(outcome)):
            stem = f"cells/{result.id}/run-{next_number(result.runs)}"
            result = result.with_failure(_store_run(outcome.report, stem, folder))
        folder.add(result)
    return result


def with_runs(result: Result, runs: tuple[Run, ...], cell: Cell) -> Result:
    """Return the result with these runs, measured against what the cell asks for and expects."""
    return replace(
        result,
        allowed=cell.expectation.verdicts,
        expected_reason=cell.expectation.reason,
        expected_tests=cell.expected_tests,
        repeat=cell.repeat,
        stale=False,
        pending=False,
    ).with_runs(runs)


def _store_run(
    report: Report, stem: str, folder: ResultsWriter, with_contents: bool = False
) -> Run:
    """Written files can be large, so only a run that stands for its cell keeps their contents."""
    text = report.log or f"{report.reason}\n"
    log = folder.write(f"{stem}.log", text.encode(errors="replace"))
    stacks = outputs = None
    if report.stacks:
        stacks = folder.write(f"{stem}.stacks", report.stacks.encode(errors="replace"))
    if report.outputs:
        processes = json.dumps([asdict(process) for process in report.outputs], indent=1)
        outputs = folder.write(f"{stem}.outputs.json", processes.encode())
    product, product_digest = None, ""
    if report.product:
        stored = report.product if with_contents else without_contents(report.product)
        product, product_digest = store_product(stored, stem, folder)
    return Run(
        report.verdict,
        report.seconds,
        log,
        report.reason,
        stacks,
        outputs,
        diagnosis=report.diagnosis,
        launches=tuple(
            _store_launch(launch, f"{stem}.launch-{number}", folder)
            for number, launch in enumerate(report.launches, 1)
        ),
        tests=tuple(map(_suite_test, report.tests)),
        others=report.others,
        product=product,
        product_digest=product_digest,
        **asdict(report.usage),
        checked=report.checked,
        finished=_now(),
    )


def _store_launch(launch: LaunchReport, stem: str, folder: ResultsWriter) -> LaunchResult:
    text = launch.stacks.encode(errors="replace")
    stacks = folder.write(f"{stem}.stacks", text) if text else None
    verdict, reason = launch.diagnosis.verdict, reason_for(replace(launch.diagnosis, launch=0))
    diagnosis = None if verdict is Verdict.PASS else launch.diagnosis
    return LaunchResult(
        launch.command, verdict, reason, launch.typed, launch.seconds, stacks, diagnosis
    )


def _suite_test(test: SuiteTestReport) -> SuiteTest:
    diagnosis = test.diagnosis
    reason = reason_for(replace(diagnosis, launch=0))
    verdict, launch = diagnosis.verdict, diagnosis.launch
    return SuiteTest(test.name, verdict, reason, test.seconds, launch, test.traceback)


def _provenance(
    plan: Plan | None, facts: dict[str, str], host: Host, folder: ResultsWriter
) -> Provenance:
    if plan is None:
        return Provenance(host.engine, host.platform, host.kernel, host.cores)
    job, build, packages = plan.job, plan.cell.build, plan.installation.packages
    listing = f"packages/{digest(packages)}.txt"
    if not folder.file(listing).exists():
        folder.write(listing, "".join(f"{package}\n" for package in packages).encode())
    library = " ".join(facts.get("library", "").split())
    device = re.search(r"Device ?: (\S+)", library)
    claims = [claim["says"] for probe in job["probes"] for claim in probe["claims"]]
    own_package = FAMILIES[build.family].package_prefix or build.family
    script = shell_script(job).encode(errors="replace")
    setup, foreign = plan.session.cluster["setup"], plan.context.layout.foreign
    guests = setup["backend"] if setup["kind"] == "guests" else ""
    emulator = foreign.qemu if foreign and foreign.emulated else ""
    # A script's process that has no launcher is a rank too.
    preloads = [*plan.contribution.preloads, *([PATHS] if "script" in job else [])]
    return Provenance(
        engine=host.engine,
        platform=host.platform,
        kernel=host.kernel,
        cores=host.cores,
        image_id=plan.installation.image_id,
        package=next((p for p in packages if p.startswith(own_package)), ""),
        packages=listing,
        unpinned=isinstance(build.origin, Conda) and not build.origin.build,
        library=re.split(r" \w+ Release date", library)[0],
        device=device[1] if device else build.device,
        compiler=facts.get("compiler", ""),
        io=facts.get("io", ""),
        mount=" ".join(facts.get(name, "") for name in ("file_system", "mount")).strip(),
        guests=guests,
        rank_kernel=facts.get("kernel", ""),
        machine=facts.get("machine", "").partition(" ")[0],
        processor=" ".join(facts.get("processor", "").split()),
        emulator="qemu-system" if guests == "qemu" else emulator,
        server_kernel=facts.get("server_kernel", ""),
        export=facts.get("export", ""),
        compile=compile_line(job),
        command=launch_line(job),
        script=folder.write(f"cells/{plan.cell.id}/cell.sh", script),
        preloaded=tuple(each.description for each in preloads),
        proved=tuple(dict.fromkeys(claims)) if facts else (),
    )
