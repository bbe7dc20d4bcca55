"""What is known about one cell, as named lines of text."""

from matrix.model.result import Result


def outcome_facts(result: Result) -> dict[str, str]:
    seconds = result.telling_run.seconds
    expected = " or ".join(result.allowed)
    return _known(
        {
            "stale": "the source has been edited since this ran" * result.stale,
            "verdict": f"{result.rate}, after {seconds:g} s" if seconds else result.rate,
            "reason": result.reason,
            "warning": "\n".join(result.warnings),
            "expected": ": ".join(filter(None, [expected, result.expected_reason])),
            "upstream": result.source.upstream,
        }
    )


def provenance_facts(result: Result) -> dict[str, str]:
    ran = result.provenance
    return _known(
        {
            "package": ran.package,
            "library": ran.library,
            "device": ran.device,
            "compiler": ran.compiler,
            "MPI-IO": ran.io,
            "storage": ran.mount,
            "image": result.image + f" ({ran.image_id[:19]})" * bool(ran.image_id),
            "host": f"{ran.engine}, {ran.platform}, kernel {ran.kernel}, {ran.cores} cores",
            "proved": "\n".join(ran.proved),
            "compile": ran.compile,
            "launch": ran.command,
        }
    )


def _known(facts: dict[str, str]) -> dict[str, str]:
    return {name: text for name, text in facts.items() if text}
