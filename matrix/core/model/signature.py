"""What identifies a failure, whichever rank, source line or address it struck."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from matrix.core.protocol.diagnosis import Cause, Diagnosis, Movement, Verdict

_PROCESS_OR_ADDRESS = re.compile(r"\b(?:rank|node|process) ?\d+|\b0x[0-9a-f]{9,}")
# Releases name one call `MPI_Send`, `PMPI_Send` or `internal_Send`.
_CALL_PREFIX = re.compile(r"\binternal_|\bP(?=MPI_)")
_NUMBER = re.compile(
    r"(?<!\w)[-+]?(?:0x[0-9a-f]+|\d[\d.,-]*(?:[ed][-+]?\d+)?|(?:nan|inf(?:inity)?)\b)", re.I
)
_FILE_AND_LINE = re.compile(r"(?<!\S)\S+\.[A-Za-z]\w{0,3}:\d+\)?:?")
_FOLDERS = re.compile(r"(?<![\w.])/\S*/")  # each run has its own
_DAY_OR_MONTH = re.compile(
    r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|[AP]M)\b"
)
_NEARLY_CUT = 290  # characters. The runner cuts a longer message, wherever its numbers bring it to


@dataclass(frozen=True)
class Signature:
    cause: Cause
    signal: str = ""
    calls: tuple[str, ...] = ()  # the MPI call that failed, or all that the ranks hung in
    frames: tuple[str, ...] = ()  # of a crash, innermost first. They hold for one build only
    message: str = ""  # without its numbers
    test: str = ""  # of a suite
    launch: int = 0  # of a script, if it names no test
    circumstances: tuple[str, ...] = ()

    def is_like(self, other: "Signature") -> bool:
        """Return whether two failures are the same. Frames count as far as both have them."""
        depth = min(len(self.frames), len(other.frames))
        one, another = (replace(each, frames=each.frames[:depth]) for each in (self, other))
        return one == another

    def may_be(self, other: "Signature") -> bool:
        """Return False only if failures of two releases are known to differ.

        An MPI rewords its errors, and one bug can strike in several calls.
        """
        one, another = self.cause, other.cause
        if one.verdict is not another.verdict:
            return False
        if one.is_opaque != another.is_opaque:
            return True
        if (self.test, self.launch) != (other.test, other.launch):
            return False
        if one.verdict is not Verdict.WRONG:
            return self.signal == other.signal or not (self.signal and other.signal)
        is_compared = one in (Cause.OUTPUT_DIFFERS, Cause.FILE_DIFFERS)
        return one is another and (is_compared or self.message == other.message)


def signature_of(diagnosis: Diagnosis) -> Signature | None:
    """Return None unless the diagnosis is of a failure."""
    if not diagnosis.verdict.is_failure:
        return None
    launch = 0 if diagnosis.test else diagnosis.launch  # a parallel suite launches in any order
    bare = Signature(diagnosis.kind, diagnosis.signal, test=diagnosis.test, launch=launch)
    if diagnosis.verdict is Verdict.HANG:
        calls = {group.place.mpi_call for group in diagnosis.places if group.place} - {""}
        moving = (Movement.MOVING.value,) if diagnosis.progress is Movement.MOVING else ()
        return replace(bare, calls=tuple(sorted(calls)), circumstances=moving)
    if difference := diagnosis.difference:
        if diagnosis.kind is not Cause.OUTPUT_DIFFERS:
            return replace(bare, message=difference.subject)
        lines = (difference.expected, difference.actual)
        words = ("(no line)" if line is None else _shape(line) for line in lines)
        return replace(bare, message="\n".join(words))
    circumstances = (diagnosis.limit, diagnosis.phase, diagnosis.message_lost and "message-lost")
    bare = replace(
        bare,
        message=_shape(_FILE_AND_LINE.sub("", diagnosis.message)),
        circumstances=tuple(str(each) for each in circumstances if each),
    )
    place = diagnosis.place
    if place is None:
        return bare
    # Outside the MPI and the program, the innermost function is all that is known.
    call = place.mpi_call or ("" if place.location else place.function)
    return replace(bare, calls=(call,) if call else (), frames=place.frames)


def is_shown_again(reported: Diagnosis, tries: Sequence[Diagnosis]) -> bool:
    """Return whether any of these runs, of the same program on the same build, ended as reported.

    Numbers count for nothing, and nor does a word that varies between the runs, as a checksum may.
    """
    alike = [each for each in tries if _ends_alike(reported, each)]
    if reported.is_opaque or not reported.verdict.is_failure:
        return bool(alike)
    wanted, said = _words_of(reported), [_words_of(each) for each in alike]
    length = None
    if any(len(each.message) > _NEARLY_CUT for each in (reported, *alike)):
        length = max(min(map(len, [wanted, *said])) - 1, 1)
    elif wanted and wanted[-1].endswith("Error:"):  # earlier releases stored no more of it
        length = len(wanted)
    wanted, said = wanted[:length], [words[:length] for words in said]
    if wanted in said:
        return True
    if len(said) < 2:
        return False
    steady = [word for word in said[0] if all(word in words for words in said)]
    most_varying = max(len(words) for words in said) - len(steady)
    others = [word for word in wanted if word not in steady]
    return bool(steady) and set(steady) <= set(wanted) and len(others) <= most_varying


def _ends_alike(one: Diagnosis, other: Diagnosis) -> bool:
    first, second = signature_of(one), signature_of(other)
    if not (first and second) or one.is_opaque:
        return one.verdict is other.verdict
    lines = {each.place.location if each.place else "" for each in (one, other)} - {""}
    # A status may count errors, so it is compared only where nothing else tells failures apart.
    if len(lines) > 1 or (not first.message and one.status != other.status):
        return False
    if one.verdict is Verdict.HANG and {one.progress, other.progress} != {Movement.STUCK}:
        first, second = (replace(each, calls=(), circumstances=()) for each in (first, second))
    # Where a crash has its call or its line, the frames below those may be a matter of chance.
    if first.calls or lines:
        first = replace(first, frames=())
    return replace(first, message="").is_like(replace(second, message=""))


def _words_of(diagnosis: Diagnosis) -> list[str]:
    signature = signature_of(diagnosis)
    text = signature.message if signature and diagnosis.difference else diagnosis.message
    text = _DAY_OR_MONTH.sub("", _FOLDERS.sub("", _FILE_AND_LINE.sub("", text)))
    return re.findall(r"[^\W\d]\w*:?", without_numbers(text))


def without_identities(message: str) -> str:
    """Remove what differs between runs of one failure: which process came first, and addresses."""
    return _CALL_PREFIX.sub("", _PROCESS_OR_ADDRESS.sub("", message))


def without_numbers(message: str) -> str:
    return _NUMBER.sub("", without_identities(message))


def _shape(message: str) -> str:
    return " ".join(without_numbers(message).split())
