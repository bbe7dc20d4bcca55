"""Runs cells one at a time, keeping the last session open for the next."""

import logging
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from matrix.core.errors import BrokenError, HostLacksError, UnavailableError
from matrix.core.model.cell import Cell
from matrix.core.model.digest import digest
from matrix.core.model.host import SessionSpec
from matrix.core.model.image import ImageRequest, Installation
from matrix.core.protocol.comparison import ALTERED, TIME, Baseline
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Verdict
from matrix.core.protocol.messages import InventoryRequest, Report
from matrix.core.protocol.placement import LayoutError
from matrix.engines.engine import Installer, Session, tools_digest
from matrix.inputs.layouts import layout_warnings, on_one_node
from matrix.inputs.modules import module_warnings
from matrix.inputs.python_tests import why_idle, why_launch_is_idle
from matrix.lab.cache import BuildCache, DiskBackend, MemoryBackend
from matrix.lab.command_lines import compile_line, launch_line
from matrix.lab.left_behind import explain_missing_file
from matrix.lab.own_modules import explain_own_modules
from matrix.lab.plan import Plan, obstacle, plan_cell
from matrix.lab.resources import ResourcePool, SessionPool, likely_memory
from matrix.lab.tuning import check_settings, check_variables
from matrix.platforms.environments import ENVIRONMENTS, environment_with
from matrix.platforms.families import FAMILIES
from matrix.platforms.settings import advice_on_transport

_log = logging.getLogger(__name__)
_RANKS_A_CORE = 4


@dataclass(frozen=True)
class Outcome:
    """All that one run of a cell gave, before it is stored as a `Run`."""

    cell: Cell
    report: Report
    plan: Plan | None = None
    facts: dict[str, str] = field(default_factory=dict)  # the last rank's, if every proof held
    warnings: tuple[str, ...] = ()
    superseded: Report | None = None  # a run beside other cells, which this one replaced
    unknown_variables: tuple[str, ...] = ()  # they make a pass a skip, once it has been compared
    compared_with: str = ""  # these two are as in Run
    not_compared: bool = False
    baseline: Baseline | None = None  # if the run differs from it
    # Runs that we made in order to judge this one, of its cell or of its reference.
    besides: tuple["Outcome", ...] = ()

    @property
    def is_unaltered_failure(self) -> bool:
        return self.report.verdict.is_failure and self.cell.experiment not in ALTERED


def broken(message: str, log: str = "") -> Report:
    return Report(Diagnosis(Cause.SETUP, message), log)


class WorkerContext:
    """What workers share."""

    def __init__(
        self, installer: Installer, sessions: SessionPool, jobs: int, remembers: bool = True
    ) -> None:
        """Unless it `remembers`, it uses no proof or binary of an earlier command."""
        self.engine, self._installer = installer.engine, installer
        self.sessions, self.jobs = sessions, jobs
        host = self.engine.host
        self.pool = ResourcePool(max(host.cores * _RANKS_A_CORE, jobs * 2), host.usable_memory)
        self._passing_cache = BuildCache(MemoryBackend())
        self._lasting_cache = BuildCache(DiskBackend()) if remembers else self._passing_cache
        self.failed_proofs: dict[str, Report] = {}
        self.refusals: dict[str, str] = {}  # why an environment falls back, by its name
        self._installed: dict[str, Installation | BrokenError] = {}

    def cache_for(self, plan: Plan) -> BuildCache:
        """Return a cache that ends with this command, unless the cell sees only an image.

        No key can cover the user's own headers, libraries, variables and working folder.
        """
        if self.engine.host.isolates and not plan.session.user_environment:
            return self._lasting_cache
        return self._passing_cache

    def install(self, request: ImageRequest) -> Installation:
        """Install once for each request. A failure is remembered too."""
        key = request.key
        if key not in self._installed:
            try:
                with self.pool.reserve(ranks=1, memory=0):
                    self._installed[key] = self._installer.install(request)
            except BrokenError as error:
                self._installed[key] = error
        found = self._installed[key]
        if isinstance(found, BrokenError):
            raise found.with_traceback(None)
        return found


class Worker:
    """Takes a cell from its plan to its outcomes. A fault stays in that cell."""

    def __init__(self, context: WorkerContext, revisits: bool = False) -> None:
        """A search `revisits` its sessions. A grid is done with one when a worker moves on."""
        self._context, self._revisits = context, revisits
        self._open: tuple[SessionSpec, Session] | None = None

    def outcomes(self, cell: Cell) -> Iterator[Outcome]:
        """Run the cell once for each outcome that the caller takes. A fault gives the last one."""
        plan = None
        try:
            _log.info("%s: planning", cell.id)
            plan = self._plan(cell)
            warnings, unknown = self._prepare(plan)
            while True:
                report, superseded = self._run_once(plan)
                if self._falls_back(plan, report):
                    plan = self._plan(cell)
                    warnings, unknown = self._prepare(plan)
                    continue
                report = self._with_an_environment(report, cell)
                _log.info("%s: %s %s", cell.id, report.verdict, report.reason)
                said = (*warnings, *_warnings_of_rerun(superseded, report))
                if report.verdict is Verdict.ERROR:
                    said += tuple(advice_on_transport(plan.context))
                facts = self._proved_facts(plan)
                outcome = Outcome(cell, report, plan, facts, said, superseded, unknown)
                if superseded and not _excuses(report, superseded):
                    first = Outcome(cell, superseded)
                    outcome = replace(
                        outcome, superseded=None, warnings=tuple(warnings), besides=(first,)
                    )
                yield outcome
        except HostLacksError as error:
            diagnosis = Diagnosis(Cause.HOST_LACKS, str(error), layout=on_one_node(cell))
            report = self._with_an_environment(Report(diagnosis), cell)
        except LayoutError as error:
            diagnosis = Diagnosis(Cause.LAYOUT, str(error), layout=error.instead)
            report = self._with_an_environment(Report(diagnosis), cell)
        except UnavailableError as error:
            report = Report(Diagnosis(Cause.UNAVAILABLE, str(error)))
        except Exception as error:
            report = _report_of_fault(error)
            self._close_session()
        yield Outcome(cell, report, plan, self._proved_facts(plan) if plan else {})

    def release(self) -> None:
        """Leave the session open for whoever needs one like it."""
        opened, self._open = self._open, None
        if opened:
            self._context.sessions.give_back(*opened)

    def _close_session(self) -> None:
        opened, self._open = self._open, None
        if opened:
            self._context.sessions.discard(*opened)

    def _with_an_environment(self, report: Report, cell: Cell) -> Report:
        """Name an environment of this host for the layout that a skip suggests."""
        layout = report.diagnosis.layout
        if not layout:
            return report
        environment = environment_with(len(layout), preferred=cell.environment)
        if obstacle(ENVIRONMENTS[environment], self._context.engine.host):
            layout, environment = (sum(layout),), environment_with(1)
        diagnosis = replace(report.diagnosis, layout=layout, environment=environment)
        return replace(report, diagnosis=diagnosis)

    def _plan(self, cell: Cell) -> Plan:
        host = self._context.engine.host
        if cell.environment in self._context.refusals:
            host = ENVIRONMENTS[cell.environment].fallback(cell, host) or host
        return plan_cell(cell, host, self._context.install)

    def _falls_back(self, plan: Plan, report: Report) -> bool:
        """Return whether the host refused this plan, and the environment has another way."""
        cell = plan.cell
        if report.diagnosis.kind is not Cause.HOST_LACKS:
            return False
        if not ENVIRONMENTS[cell.environment].fallback(cell, plan.context.host):
            return False
        self._context.refusals[cell.environment] = report.reason
        return True

    def _prepare(self, plan: Plan) -> tuple[list[str], tuple[str, ...]]:
        """Check the cell against its build. Return warnings, and the variables that it ignores."""
        cell = plan.cell
        _log.info("%s: compile: %s", cell.id, compile_line(plan.job))
        _log.info("%s: launch: %s", cell.id, launch_line(plan.job))
        ask = partial(self._inventory, plan)
        check_settings(cell, ask)
        review = check_variables(plan.context, plan.installation.prefix, ask)
        warnings = [*review.warnings, *layout_warnings(cell, plan.context.layout)]
        warnings += module_warnings(cell)
        if plan.context.host != self._context.engine.host:
            refusal = self._context.refusals[cell.environment]
            warnings = [*warnings, f"the cell ran in a slower way, because {refusal}"]
        source = cell.variant.source
        if not cell.command and (idle := why_idle(source, cell.reproducer.files[source])):
            raise BrokenError(f"nothing would be tested: {idle}")
        return warnings, tuple(review.unknown)

    def _proved_facts(self, plan: Plan) -> dict[str, str]:
        proved: dict[str, str] = {}
        for probe in plan.job["probes"]:
            facts = self._context.cache_for(plan).facts(probe["key"])
            if not facts:
                return {}
            proved |= facts[-1]
        return proved

    def _run_once(self, plan: Plan) -> tuple[Report, Report | None]:
        """Return the report that counts, and the one that it superseded, if there is one."""
        context, superseded = self._context, None
        for probe in plan.job["probes"]:
            if probe["key"] in context.failed_proofs:
                return context.failed_proofs[probe["key"]], None
        load = plan.cell.ranks + ENVIRONMENTS[plan.cell.environment].extra_load
        if TIME in plan.cell.options.comparing.aspects:
            share = context.pool.reserve_all()
        else:
            share = context.pool.reserve(load, likely_memory(plan, load))
        with share as reservation:
            report, failed_probe = self._send(plan)
        if report.load_sensitive and reservation.shared:
            _log.info("%s: running it again alone", plan.cell.id)
            superseded = report
            with context.pool.reserve_all():
                report, failed_probe = self._send(plan)
        if failed_probe:
            context.failed_proofs[failed_probe] = report
        return report, superseded

    def _send(self, plan: Plan) -> tuple[Report, str]:
        """Return the run's report, and the key of the probe that failed, if one did."""
        cache = self._context.cache_for(plan)
        session = self._session(plan)
        session.send_tree(plan.cell.reproducer.files)
        reply = session.run(cache.apply(plan.job))
        cache.store(reply.learned)
        if not reply.reusable:
            self._close_session()
        report = explain_missing_file(reply.report, plan.cell, not plan.context.host.isolates)
        report = explain_own_modules(report, plan.cell)
        return unless_idle(report, plan.cell), reply.learned.failed_probe

    def _inventory(self, plan: Plan, command: list[str] | None = None) -> str:
        cache, job = self._context.cache_for(plan), plan.job
        if command is None:
            command = FAMILIES[plan.cell.build.family].inventory_command(plan.installation.prefix)
        request = InventoryRequest(
            kind="inventory", command=command, environment=job["environment"], path=job["path"]
        )
        key = digest(plan.installation.key, request, tools_digest())
        if command and not cache.inventory(key):
            cache.store_inventory(key, self._session(plan).inventory(request).text)
        return cache.inventory(key)

    def _session(self, plan: Plan) -> Session:
        if self._open is None or self._open[0] != plan.session:
            if self._revisits:
                self.release()
            self._close_session()
            self._open = (plan.session, self._context.sessions.take(plan.session))
        return self._open[1]


def unless_idle(report: Report, cell: Cell) -> Report:
    """Take the pass from a command that launched a Python file which does nothing."""
    lines = (each.typed for each in report.launches if report.verdict is Verdict.PASS)
    for line in dict.fromkeys(lines):
        if idle := why_launch_is_idle(line, cell.reproducer.files):
            diagnosis = Diagnosis(Cause.SETUP, f"a launch tested nothing: {idle}")
            return replace(report, diagnosis=diagnosis, product=None, tests=())
    return report


def _excuses(alone: Report, first: Report) -> bool:
    """A run alone replaces the first only if it loses no failure that is more than a limit met."""
    shown = {(each.test, each.verdict) for each in alone.failures}
    return all(e.only_ran_out_of_time or (e.test, e.verdict) in shown for e in first.failures)


def _warnings_of_rerun(superseded: Report | None, report: Report) -> list[str]:
    if superseded is None or superseded.verdict is report.verdict:
        return []
    return [
        f"a run beside other cells gave `{superseded.verdict}`, and the run alone that"
        f" superseded it gave `{report.verdict}`"
    ]


def _report_of_fault(error: Exception) -> Report:
    if isinstance(error, BrokenError):
        return broken(str(error), error.log)
    if isinstance(error, OSError):
        return broken(str(error))
    message = f"mpi-matrix has a bug: {type(error).__name__}: {error}"
    return broken(message, "".join(traceback.format_exception(error)))
