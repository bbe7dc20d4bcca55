"""Scores the checkers on one half of the MPI Bugs Initiative (MBI).

    .venv/bin/python -m benchmarks.mbi FOLDER [--half held-out] [--checkers mpi,asan] [--mpi mpich]

MBI is under the GPL, so its programs are generated in FOLDER and never committed. The results stay
there too, and a second run does only what the first has not.
"""

import argparse
import hashlib
import io
import re
import subprocess
import sys
import tarfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from matrix.core.protocol.diagnosis import Finding
from matrix.images.debian import mirror
from matrix.images.network import download
from matrix.results.folder import ResultsFolder

# Debian 12's source of SimGrid has MBI's generators.
ARCHIVE = "pool/main/s/simgrid/simgrid_3.32.orig.tar.xz"
SHA256 = "4b413d8e9d9b29b8e086b2f3edaec5b1149d7eb52b2e134f1ed13d30891ece7b"
HALVES = ("development", "held-out")
CORRECT = "OK"
SECONDS = 10


@dataclass(frozen=True)
class Program:
    """A program of MBI says in its header how to launch it, and what is wrong with it."""

    path: Path
    ranks: int
    label: str

    @classmethod
    def read(cls, path: Path) -> "Program":
        found = re.search(r"\$ mpirun -np (\d+) .*\n\s*\| (?:ERROR: )?(\w+)", path.read_text())
        assert found, path
        return cls(path, int(found[1]), found[2])

    @property
    def half(self) -> str:
        return HALVES[hashlib.sha256(self.path.name.encode()).digest()[0] % 2]

    @property
    def error_class(self) -> str:
        return self.path.name.partition("_")[0]


def generate(folder: Path) -> list[Program]:
    programs, generators = folder / "programs", folder / "generators"
    if not programs.exists():
        generators.mkdir(parents=True, exist_ok=True)
        with tarfile.open(fileobj=io.BytesIO(download(f"{mirror()}/{ARCHIVE}", SHA256))) as archive:
            for member in archive:
                is_wanted = re.search(r"/teshsuite/smpi/MBI/\w+\.py$", member.name)
                if is_wanted and (file := archive.extractfile(member)):
                    (generators / Path(member.name).name).write_bytes(file.read())
        unfinished = folder / "unfinished"
        unfinished.mkdir(exist_ok=True)
        for generator in sorted(generators.glob("*Generator.py")):
            command = [sys.executable, str(generator)]
            subprocess.run(command, cwd=unfinished, check=True, stdout=subprocess.DEVNULL)
        unfinished.rename(programs)
    return [Program.read(path) for path in sorted(programs.glob("*.c"))]


def run(programs: list[Program], results: Path, words: list[str]) -> None:
    for ranks in sorted({program.ranks for program in programs}):
        paths = [program.path for program in programs if program.ranks == ranks]
        command = [sys.executable, "-m", "matrix", "run", f"--ranks={ranks}", "--resume"]
        command += [f"--timeout={SECONDS}", f"--results={results}", *words]
        subprocess.run([*command, *paths], stdout=subprocess.DEVNULL)


def is_named(findings: Iterable[Finding], label: str) -> bool:
    """A hang or a crash names nothing. A leak is only ever a warning, so there that counts."""
    may_be_a_leak = label == CORRECT or label.endswith("Leak")
    return any(
        each.location and (each.accuses_the_program or (may_be_a_leak and each.kind == "leak"))
        for each in findings
    )


def score(programs: list[Program], findings: dict[str, list[Finding]]) -> list[str]:
    """Return the lines of the report. `findings` has an entry for each program that ran."""
    named = {each for each in programs if is_named(findings.get(each.path.name, ()), each.label)}
    wrong = [each for each in programs if each.label != CORRECT]
    correct = [each for each in programs if each.label == CORRECT]
    accused = [
        each
        for each in correct
        if each in named or any(f.accuses_the_program for f in findings.get(each.path.name, ()))
    ]
    lines = ["| Class | Programs | Named | Recall |", "|---|---|---|---|"]
    for name in [*sorted({each.error_class for each in wrong}), "All"]:
        members = [each for each in wrong if name in ("All", each.error_class)]
        hits = len(named.intersection(members))
        lines.append(f"| {name} | {len(members)} | {hits} | {hits / len(members):.2f} |")
    hits = len(named.intersection(wrong))
    f1 = 2 * hits / max(hits + len(wrong) + len(accused), 1)
    lines += ["", f"F1 {f1:.3f}; {len(accused)} of {len(correct)} correct programs accused"]
    lines += [f"accused: {each.path.name}" for each in accused]
    lines += [f"missed: {each.path.name}" for each in wrong if each not in named]
    lines += [f"not checked: {p.path.name}" for p in programs if p.path.name not in findings]
    return lines


def findings_in(results: Path, checkers: list[str]) -> dict[str, list[Finding]]:
    findings: dict[str, list[Finding]] = defaultdict(list)
    for result in ResultsFolder.existing(results).results.values():
        has_seen_it = any(run.checked and not run.checked.inactive for run in result.runs)
        if result.settings["check"] in checkers and has_seen_it:
            findings[Path(result.source.origin).name] += result.findings
    return dict(findings)


def main() -> None:
    parser = argparse.ArgumentParser(description="Score the checkers on one half of MBI.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--half", choices=HALVES, default=HALVES[0])
    parser.add_argument("--checkers", default="mpi")
    parser.add_argument("--mpi", default="mpich-5.0.2")
    parser.add_argument("--every", type=int, default=1, help="take every Nth program only")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    folder = options.folder.absolute()
    programs = [each for each in generate(folder) if each.half == options.half][:: options.every]
    results = folder / f"{options.half}-{options.mpi}"
    words = [f"--mpi={options.mpi}", f"--set=check={options.checkers}", f"--jobs={options.jobs}"]
    run(programs, results, words)
    print("\n".join(score(programs, findings_in(results, options.checkers.split(",")))))


if __name__ == "__main__":
    main()
