"""Draws one conclusion from the cells that ran a program under checkers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from matrix.core.model.answers import AnyAnswer, BlameAnswer, Check, premises_of
from matrix.core.model.result import Result
from matrix.core.protocol.diagnosis import Blame, Cause, Finding, Severity, Verdict, merged
from matrix.platforms.families import FAMILIES
from matrix.platforms.settings import CHECK, CHECKERS
from matrix.results.cases import Case, case_of, grouped, in_grid_order
from matrix.results.suites import scores_of


def checker_of(result: Result) -> str:
    return result.settings.get(CHECK, "")


def was_checked(result: Result) -> bool:
    checked = result.representative_run.checked
    return result.verdict.is_judged and checked is not None and not checked.inactive


def blame_answers(results: Iterable[Result]) -> list[BlameAnswer]:
    checked = in_grid_order(r for r in results if checker_of(r) and not r.stale)
    return [_blame(each) for each in grouped(checked, lambda result: result.repro).values()]


def current_blames(stored: Sequence[AnyAnswer], results: Iterable[Result]) -> list[BlameAnswer]:
    """Return one conclusion about each program that has been checked.

    It is drawn from all its checked cells. A stored one stands instead if its trials saw more.
    """
    found: dict[str, BlameAnswer] = {}
    with_trials = [each for each in stored if isinstance(each, BlameAnswer) and _has_trials(each)]
    for answer in [*with_trials, *blame_answers(results)]:
        found[answer.repro] = max(answer, found.get(answer.repro, answer), key=_weight)
    return list(found.values())


def _has_trials(answer: BlameAnswer) -> bool:
    return not {check.cell for check in answer.checks} <= {cell.id for cell in answer.cells}


def _weight(answer: BlameAnswer) -> tuple[bool, int]:
    return bool(answer.errors), len(answer.checks)


def _blame(results: list[Result]) -> BlameAnswer:
    rows = grouped(results, lambda result: (checker_of(result), unchecked_case(result)))
    findings = _each_once([_downgrade_unconfirmed(r, row) for row in rows.values() for r in row])
    is_at_fault = any(each.accuses_the_program for each in findings)
    return BlameAnswer(
        repro=results[0].repro,
        cells=premises_of(results),
        blame="program" if is_at_fault else "undecided",
        certain=is_at_fault,
        findings=findings,
        checks=tuple(map(_check, results)),
    )


def _check(result: Result) -> Check:
    account, followed = result.representative_run.checked, was_checked(result)
    by_itself = result.verdict.is_failure and result.diagnosis.kind is not Cause.FINDING
    return Check(
        cell=result.id,
        checker=checker_of(result),
        mpi=result.mpi,
        rate=result.rate,
        verdict=result.verdict,
        reason=result.reason,
        followed=followed,
        failed=followed and by_itself,
        inactive=account.inactive if account else "",
        not_checked=account.not_checked if account else (),
        found=tuple((each.kind, each.location) for each in result.findings),
    )


def _each_once(results: list[Result]) -> tuple[Finding, ...]:
    """Return the cells' findings. Where several checkers object to a line, the first speaks."""
    found = [(finding, result) for result in results for finding in result.findings]
    found.sort(key=lambda pair: (not pair[0].accuses_the_program, _place_of(pair[1])))
    speakers: dict[str, Result] = {}
    kept = []
    for finding, result in found:
        speaker = speakers.get(finding.location)
        # The mpi checker's rules are distinct, but a memory checker may say one thing twice.
        if speaker is None or checker_of(speaker) == checker_of(result) == "mpi":
            kept.append(finding)
        if finding.accuses_the_program and finding.location:
            speakers.setdefault(finding.location, result)
    return merged(kept)


def checks_of(result: Result, others: Iterable[Result]) -> list[Result]:
    """Return the cells that ran this one's program and case under a checker, on any build."""
    checked = (r for r in others if checker_of(r) and r.source.digest == result.source.digest)
    return [r for r in checked if unchecked_case(r)[0] == unchecked_case(result)[0] and not r.stale]


def unchecked_case(result: Result) -> tuple[Case, str]:
    """Return what is equal for the cells that differ only in their build and their checker."""
    settings = {key: value for key, value in result.settings.items() if key != CHECK}
    return case_of(replace(result, settings=settings)), result.env


def _downgrade_unconfirmed(result: Result, row: Sequence[Result]) -> Result:
    """Turn a memory error into a warning if the same checker passed the program on another MPI.

    A wrong index or count may be a wrong result of the MPI, which the program only used.
    """
    if checker_of(result) == "mpi" or not result.verdict.is_failure:
        return result
    passes = [other for other in row if other.verdict is Verdict.PASS]
    findings = []
    for finding in result.findings:
        clean = [p for p in passes if all(f.location != finding.location for f in p.findings)]
        if finding.accuses_the_program and clean:
            message = (
                f"{finding.message}. That does not happen on {clean[0].mpi}, so a wrong value from"
                " the MPI may have led to it"
            )
            doubted = replace(finding, severity=Severity.WARNING, blame=Blame.UNKNOWN)
            findings.append(replace(doubted, message=message))
        else:
            findings.append(finding)
    return replace(result, findings=merged(findings))


def worth_checking(results: Iterable[Result]) -> tuple[Result, list[str]] | None:
    """Return a failure that no checker has seen, and the unrelated families that all fail so.

    The families are given by their titles, and there are none if any build does otherwise.
    """
    unchecked = in_grid_order(r for r in results if r.verdict.is_judged and not checker_of(r))
    found = []
    for row in grouped(unchecked, unchecked_case).values():
        failures = [r for r in row if _is_a_surprise_at_run_time(r)]
        if failures:
            found.append((failures[0], _unrelated_families(row) if _fail_alike(row) else []))
    return max(found, key=lambda pair: len(pair[1]), default=None)


def _fail_alike(row: list[Result]) -> bool:
    """Return whether all the cells have one verdict, and a failed test or launch in common."""
    if len({result.verdict for result in row}) > 1:
        return False
    return bool(set.intersection(*map(_failed_steps, row)))


def _failed_steps(result: Result) -> set[object]:
    scores = scores_of(result).items()
    if tests := {(name, score.verdict) for name, score in scores if score.verdict.is_failure}:
        return set(tests)
    # One line may launch many programs, as in a loop, so its number counts too.
    launches = enumerate(result.representative_run.launches, 1)
    failed = {(n, each.typed, each.verdict) for n, each in launches if each.verdict.is_failure}
    return set(failed) or {"the whole"}


def _is_a_surprise_at_run_time(result: Result) -> bool:
    is_at_run_time = result.verdict.is_failure and result.verdict is not Verdict.NOBUILD
    is_the_launchers = result.diagnosis.kind is Cause.LAUNCHER_FAILED  # and no rank failed
    return is_at_run_time and not is_the_launchers and not result.as_expected


def _unrelated_families(results: list[Result]) -> list[str]:
    families = [FAMILIES[name] for name in dict.fromkeys(each.build.family for each in results)]
    if len({family.descends_from or family.name for family in families}) < 2:
        return []
    return [family.title for family in families]


def _place_of(result: Result) -> int:
    return [*CHECKERS, checker_of(result)].index(checker_of(result))
