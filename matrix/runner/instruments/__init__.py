"""The checkers. A script's `mpiexec` imports this file, so each loads its reader only to read."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from matrix.core.protocol.diagnosis import Diagnosis
from matrix.core.protocol.limits import SANITIZER_STATUS
from matrix.runner.launch.instrument import FOLDER, CheckedLaunch, Instrument, Reading


class _MpiChecker(Instrument):
    name = "mpi"

    def poll(self, folder: Path, size: int) -> bool:
        from matrix.runner.instruments.mpi import rules

        return rules.is_deadlocked(folder, size)

    def read(self, launch: CheckedLaunch) -> Reading:
        from matrix.runner.instruments.mpi import rules

        return Reading(rules.check_logs(launch.folder, launch.size, launch), files={})


class _MemoryChecker(Instrument):
    """Run by hand, without `prepare`, the same rank prints its reports."""

    follows_spawns = True

    def read(self, launch: CheckedLaunch) -> Reading:
        from matrix.runner.instruments import memory

        checked = memory.check(self.name, launch, self.false_reports, self.follows_spawns)
        return Reading(checked, files={})

    def calibrate(self, probe: CheckedLaunch) -> set[str]:
        from matrix.runner.instruments.memory import memory_faults

        drawn = {fault.signature for fault in memory_faults(probe)}
        self.false_reports |= drawn
        return drawn


class _Sanitizers(_MemoryChecker):
    name, exit_status = "asan", SANITIZER_STATUS

    def prepare(self, variables: Mapping[str, str], records: Path, process: str) -> dict[str, str]:
        named = super().prepare(variables, records, process)
        # When UBSan starts, it moves ASan's log to its own path, and empties the file there.
        for name, log in (("ASAN_OPTIONS", "sanitizer"), ("UBSAN_OPTIONS", "sanitizer-later")):
            path = records / FOLDER / f"{process}.{log}"
            options = f"log_path='{path}':stack_trace_format='  #%n %F %L [%m]'"
            named[name] = f"{named.get(name, '')}:{options}"
        return named


class _Valgrind(_MemoryChecker):
    name, follows_spawns = "valgrind", False

    def prepare(self, variables: Mapping[str, str], records: Path, process: str) -> dict[str, str]:
        options = "--xml=yes --xml-file=%q{MPI_MATRIX_CHECK_DIR}/%q{MPI_MATRIX_NAME}.%p.xml"
        given = {**variables, "VALGRIND_OPTS": f"{variables.get('VALGRIND_OPTS', '')} {options}"}
        return super().prepare(given, records, process)

    def own_fault(self, diagnosis: Diagnosis) -> str:
        if diagnosis.signal == "SIGILL":
            return "valgrind may not know an instruction of the program or of the MPI (SIGILL)"
        return ""


_BY_NAME: dict[str, type[Instrument]] = {
    each.name: each for each in (_MpiChecker, _Sanitizers, _Valgrind)
}


def instrument_named(name: str, false_reports: Iterable[str] = ()) -> Instrument | None:
    return _BY_NAME[name](false_reports) if name else None
