"""The whole of docs/tutorial.md through `matrix.api`. An argument gives shrink's seconds."""

import sys
from pathlib import Path

from matrix import api

program = Path(__file__).with_name("sums.c")
budget = int(sys.argv[1]) if sys.argv[1:] else 120

with api.Lab("results") as lab:
    cells = lab.select(program, ranks=4, mpi=["openmpi", "mpich-4.3.1"])
    for cell in lab.run(cells):
        print(f"{cell.mpi}: {cell.verdict} {cell.reason}")

    blame = api.check(lab, cells)
    if blame.blame == "program":
        sys.exit(f"The program is at fault: {blame.errors[0].message}")

    releases = api.versions(lab, lab.select(program, ranks=4, mpi="mpich>=4.3"))
    print("fails in", *releases.failing, "and passes in", *releases.passing)

    small = api.shrink(lab, f"sums/{releases.failing[-1]}/single/n4", budget=budget)
    print(f"{small.lines} lines and {small.ranks} ranks, in results/{small.source}")

    image = api.bundle(lab, small)
    Path("report.md").write_text(api.bug_report(lab, image), encoding="utf-8")
    print(f"{image.command} gives {image.verdict}; send report.md")
