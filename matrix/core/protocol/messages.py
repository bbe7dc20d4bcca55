"""Each request that the driver can send to a runner, with its reply.

Requests are tagged dictionaries, which the runner reads with `json` alone. Replies come from a
container that ran somebody else's code, so they are dataclasses, which the driver validates.
"""

from dataclasses import dataclass
from typing import Literal, TypedDict

from matrix.core.protocol.job import Job, Program
from matrix.core.protocol.report import Learned, Report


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
