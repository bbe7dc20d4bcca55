"""Takes back the advice to fetch a missing module from an index, if it is the project's own.

An index may have anybody's package under that name.
"""

from dataclasses import replace

from matrix.core.model.cell import Cell
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report
from matrix.core.protocol.reason import reason_for
from matrix.inputs.python_projects import is_own_module


def explain_own_modules(report: Report, cell: Cell) -> Report:
    found = [report.diagnosis, *report.others]
    found += [each.diagnosis for each in report.tests] + [e.diagnosis for e in report.launches]
    missing = {each.message for each in found if each.kind is Cause.MISSING_MODULE}
    reasons = {
        name: _reason(name, cell) for name in missing if is_own_module(name, cell.reproducer)
    }
    if not reasons:
        return report

    def explained(each: Diagnosis) -> Diagnosis:
        if each.kind is Cause.MISSING_MODULE and each.message in reasons:
            return replace(each, kind=Cause.COMPILE_ERROR, message=reasons[each.message])
        return each

    def reworded(text: str) -> str:
        """A script's output has the line that we add to a failed launch."""
        for name, reason in reasons.items():
            text = text.replace(reason_for(Diagnosis(Cause.MISSING_MODULE, name)), reason)
        return text

    return replace(
        report,
        diagnosis=explained(report.diagnosis),
        others=tuple(map(explained, report.others)),
        tests=tuple(replace(e, diagnosis=explained(e.diagnosis)) for e in report.tests),
        launches=tuple(replace(e, diagnosis=explained(e.diagnosis)) for e in report.launches),
        outputs=tuple(replace(e, output=reworded(e.output)) for e in report.outputs),
    )


def _reason(module: str, cell: Cell) -> str:
    if "pip" in cell.pip:
        advice = "the project's build must make and install it"
    elif cell.is_pytest:
        advice = "add its folder to `pythonpath` in pytest.ini, and run the project's folder"
    elif cell.command:
        advice = "begin the command with `pip install . &&`, or put its folder on PYTHONPATH"
    else:
        advice = "run the project's folder, with --command 'pip install . && mpiexec python FILE'"
    return f"Python has no module {module}, which is the project's own; {advice}"
