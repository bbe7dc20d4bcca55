"""The report: what the runner answers to a job."""

from dataclasses import dataclass, field
from typing import Literal, TypedDict

from matrix.core.protocol.comparison import CapturedOutput, Usage
from matrix.core.protocol.diagnosis import Checked, Diagnosis, Verdict
from matrix.core.protocol.job import Facts, Job, Program
from matrix.core.protocol.reason import describe_ending, reason_for


@dataclass(frozen=True)
class ProcessOutput:
    """A process output holds what one rank, or the launcher, printed and how it ended."""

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
    """A launch report describes one of the launches that a command made."""

    command: str  # the line that really ran
    typed: str  # the line as the command gave it
    diagnosis: Diagnosis
    seconds: float = 0.0
    stacks: str = ""


@dataclass(frozen=True)
class SuiteTestReport:
    """This report describes one test of a command's JUnit files."""

    name: str
    diagnosis: Diagnosis  # its `launch` is the one that explains a failure
    seconds: float = 0.0


@dataclass(frozen=True)
class Report:
    """A report describes one run of a cell. The driver stores it as a `Run`."""

    diagnosis: Diagnosis
    notes: str = ""  # the output of a step that failed, such as the compiler's
    outputs: tuple[ProcessOutput, ...] = ()
    seconds: float = 0.0
    stacks: str = ""
    load_sensitive: bool = False  # a busy machine could have caused this verdict
    warnings: tuple[str, ...] = ()
    launches: tuple[LaunchReport, ...] = ()
    tests: tuple[SuiteTestReport, ...] = ()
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
    def log(self) -> str:
        parts = [self.notes]
        for process in self.outputs:
            parts.append(f"--- {process.name} {process.ending}\n{process.output}")
        return "".join(part.removesuffix("\n") + "\n" for part in parts if part)


@dataclass
class Learned:
    """These are the things that a run found out, and that later runs need not find out again."""

    proofs: dict[str, Facts] = field(default_factory=dict)  # by Probe.key, for probes that held
    failed_probe: str = ""
    binaries: dict[str, str] = field(default_factory=dict)  # as in Job


# MERGED: Each request that the driver can send to a runner, with its reply.
# MERGED: Requests are tagged dictionaries, which the runner reads with `json` alone. Replies come
# from a
# MERGED: container that ran somebody else's code, so they are dataclasses, which the driver
# validates.
class RunRequest(TypedDict):
    """This request compiles, proves, launches and judges a job."""

    kind: Literal["run"]
    job: Job


@dataclass(frozen=True)
class RunReply:
    """This reply has the run's report, and says whether the nodes are fit for another job."""

    report: Report
    learned: Learned
    reusable: bool


class StageRequest(TypedDict):
    """This request lays a job out in a folder, where `run-cell` can run it."""

    kind: Literal["stage"]
    job: Job


@dataclass(frozen=True)
class StageReply:
    """This reply names the folder that holds the staged job."""

    folder: str


class HasProjectRequest(TypedDict):
    """This request asks whether the runner holds a project, just as it was sent."""

    kind: Literal["has-project"]
    digest: str


class ProjectPieceRequest(TypedDict):
    """This request has the next piece of a project's tar file. The first drops any other."""

    kind: Literal["project-piece"]
    digest: str
    content: str  # in base64
    is_first: bool
    is_last: bool


@dataclass(frozen=True)
class ProjectReply:
    """This reply says whether the runner now holds the whole project."""

    is_held: bool
    error: str = ""


class InventoryRequest(TypedDict):
    """This request runs the command by which a build lists its components and parameters."""

    kind: Literal["inventory"]
    command: list[str]
    environment: dict[str, str]
    path: list[str]


@dataclass(frozen=True)
class InventoryReply:
    """This reply has the command's output, or nothing if the command failed."""

    text: str


class ReduceRequest(TypedDict):
    """This request asks for a smaller form of a program's source."""

    kind: Literal["reduce"]
    program: Program
    environment: dict[str, str]
    last_was_good: bool  # the driver's judgement of the last candidate


@dataclass(frozen=True)
class ReduceReply:
    """This reply has the next candidate in base64, or None once the reducer has ended."""

    candidate: str | None
    error: str = ""


Request = (
    RunRequest
    | StageRequest
    | HasProjectRequest
    | ProjectPieceRequest
    | InventoryRequest
    | ReduceRequest
)
Reply = RunReply | StageReply | ProjectReply | InventoryReply | ReduceReply
