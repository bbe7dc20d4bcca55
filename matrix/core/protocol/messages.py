"""Each request that the driver can send to a runner, with its reply.

Requests are tagged dictionaries, which the runner reads with `json` alone. Replies come from a
container that ran somebody else's code, so they are dataclasses, which the driver validates.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypedDict

from matrix.core.protocol.comparison import CapturedOutput, Usage
from matrix.core.protocol.diagnosis import Checked, Diagnosis, Verdict
from matrix.core.protocol.job import Facts, Job, Program
from matrix.core.protocol.reason import describe_ending, reason_for


@dataclass(frozen=True)
class ProcessOutput:
    name: str
    started: bool
    status: int | None
    signal: str
    output: str
    cut: bool  # whether the middle of the output was left out

    @property
    def ending(self) -> str:
        if self.signal or self.status is not None:
            return describe_ending(self.status, self.signal)
        return "was ended with the job" if self.started else "never started"


@dataclass(frozen=True)
class LaunchReport:
    command: str  # the line that really ran
    typed: str  # the line as the command gave it
    diagnosis: Diagnosis
    seconds: float = 0.0
    stacks: str = ""


@dataclass(frozen=True)
class SuiteTestReport:
    name: str
    diagnosis: Diagnosis  # its `launch` is the one that explains a failure
    seconds: float = 0.0
    traceback: str = ""


@dataclass(frozen=True)
class Report:
    """One run of a cell. The driver stores it as a `Run`."""

    diagnosis: Diagnosis
    notes: str = ""  # the output of a step that failed, such as the compiler's
    outputs: tuple[ProcessOutput, ...] = ()
    seconds: float = 0.0
    stacks: str = ""
    load_sensitive: bool = False  # a busy machine could have caused this verdict
    warnings: tuple[str, ...] = ()
    launches: tuple[LaunchReport, ...] = ()
    tests: tuple[SuiteTestReport, ...] = ()
    others: tuple[Diagnosis, ...] = ()  # further failures and faults, for which no test answers
    made: tuple[str, ...] = ()  # those of the job's `absent` that it wrote by itself
    kept: dict[str, str] = field(default_factory=dict)  # files that `keep` matched, in base64
    usage: Usage = field(default_factory=Usage)
    product: CapturedOutput | None = None  # of a run that passed on its own terms
    checked: Checked | None = None

    @property
    def verdict(self) -> Verdict:
        return self.diagnosis.verdict

    @property
    def reason(self) -> str:
        return reason_for(self.diagnosis)

    @property
    def failures(self) -> list[Diagnosis]:
        """Return its own and those of its tests, each with its `test`."""
        tests = (replace(each.diagnosis, test=each.name) for each in self.tests)
        found = (self.diagnosis, *self.others, *tests) if self.verdict.is_failure else ()
        return [each for each in found if each.verdict.is_failure]

    def with_kept(self, files: Mapping[str, bytes]) -> "Report":
        added = {name: base64.b64encode(content).decode() for name, content in files.items()}
        return replace(self, kept=self.kept | added)

    @property
    def log(self) -> str:
        parts = [self.notes]
        for process in self.outputs:
            parts.append(f"--- {process.name} {process.ending}\n{process.output}")
        return "".join(part.removesuffix("\n") + "\n" for part in parts if part)


@dataclass
class CacheUpdates:
    """Proofs and binaries for the driver to cache."""

    proofs: dict[str, Facts] = field(default_factory=dict)  # by Probe.key, for probes that held
    failed_probe: str = ""
    binaries: dict[str, str] = field(default_factory=dict)  # as in Job


class RunRequest(TypedDict):
    kind: Literal["run"]
    job: Job


@dataclass(frozen=True)
class RunReply:
    report: Report
    learned: CacheUpdates
    reusable: bool  # the nodes are fit for another job


class StageRequest(TypedDict):
    kind: Literal["stage"]
    job: Job


@dataclass(frozen=True)
class StageReply:
    folder: str


class EditsRequest(TypedDict):
    """Asks what has changed in the folder of the job that was staged."""

    kind: Literal["edits"]


@dataclass(frozen=True)
class EditsReply:
    files: dict[str, str]  # in base64
    left: tuple[str, ...] = ()  # these are too large, or cannot be read


class HasProjectRequest(TypedDict):
    kind: Literal["has-project"]
    digest: str


class ProjectPieceRequest(TypedDict):
    """The next piece of a tree's tar file. The first drops any other tree."""

    kind: Literal["project-piece"]
    digest: str
    content: str  # in base64
    is_first: bool
    is_last: bool


@dataclass(frozen=True)
class ProjectReply:
    is_held: bool
    error: str = ""


class InventoryRequest(TypedDict):
    kind: Literal["inventory"]
    command: list[str]
    environment: dict[str, str]
    path: list[str]


@dataclass(frozen=True)
class InventoryReply:
    text: str  # nothing if the command failed


class ReduceRequest(TypedDict):
    kind: Literal["reduce"]
    program: Program
    environment: dict[str, str]
    last_was_good: bool  # the driver's judgement of the last candidate


@dataclass(frozen=True)
class ReduceReply:
    candidate: str | None  # in base64; None once the reducer has ended
    error: str = ""


Request = (
    RunRequest
    | StageRequest
    | EditsRequest
    | HasProjectRequest
    | ProjectPieceRequest
    | InventoryRequest
    | ReduceRequest
)
Reply = RunReply | StageReply | EditsReply | ProjectReply | InventoryReply | ReduceReply
