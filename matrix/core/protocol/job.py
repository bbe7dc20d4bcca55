"""The job: all that the runner needs to compile, prove, launch and judge one cell."""

from typing import Any, Literal, NotRequired, TypedDict

from matrix.core.protocol.launcher_command import FlagTests
from matrix.core.protocol.launcher_line import LauncherForm
from matrix.core.protocol.tuning import Tuning

# Words of a command that the runner fills in, since only it knows the folders.
PROGRAM_FOLDER = "{program}"
TOOLS_FOLDER = "{tools}"
BINARY = "program"
DEBUG_RANK = "debug-rank"  # in a shell, this command starts each rank for `debug-cell`

# A crash gets its stack from a tracer, from the core that qemu writes, or not at all.
OnCrash = Literal["trace", "core", "nothing"]
# What started a launch: the script itself, a program that may be running tests, a known runner of
# suites, or the code of a test.
Starter = Literal["script", "program", "suite", "test"]
# What a probe reported, for each rank.
Facts = list[dict[str, str]]
FALSE_REPORTS = "noise"  # a fact that the runner adds to the first rank's


class Program(TypedDict):
    key: str  # the same for the same sources, command and toolchain
    source: str  # the name of its main file
    archive: str  # see `archive.pack`
    tree: NotRequired[str]  # the job's, if the archive is laid over that
    names: list[str]  # of all its files
    compile: list[str]
    reusable: bool  # whether the binary alone can stand for the compiled folder


class RankGroup(TypedDict):
    """Consecutive ranks that start the same command."""

    count: int
    program: NotRequired[Program]  # a script starts its own
    start: list[str]
    variables: dict[str, str]
    on_crash: OnCrash
    preloads: list[Program]  # each builds a shared library that is loaded into these ranks
    starter: str  # the word of `start` that runs a program of another architecture, if any


class Workload(TypedDict):
    """What one launch runs."""

    groups: list[RankGroup]
    data: list[str]  # files of the first group's program that the working folder gets
    timeout: float
    # What every rank prints before the environment acts on the job. If it is empty, the
    # environment chooses the moment, and if it is None, the environment leaves the job alone.
    cue: str | None
    stdin: NotRequired[str]  # the name of what rank 0, or the script, reads
    input: NotRequired[str]  # its content, in base64
    # In place of the job's launcher's command. The user's flags stay out of the probes.
    launcher: NotRequired[list[str]]
    flag_tests: NotRequired[FlagTests]  # if the launcher gets flags of the user's


class ShellFacts(TypedDict):
    """From the text of a script, which the runner cannot parse."""

    # `script:line` of a launch -> globs for the commands, files and folders that it needs there
    needs: dict[str, list[str]]
    guarded_programs: list[str]  # globs for those that are launched only if they compile
    launches_in_the_background: bool
    has_an_endless_loop: bool  # around a launch


class Wrappers(TypedDict):
    """The compiler wrappers among the commands of a script or a shell."""

    names: list[str]
    family: str
    version: str
    prefix: str
    show_flag: str  # makes a real one print its command
    is_foreign: bool  # they compile for another processor, and answer no question
    packages: dict[str, list[str]]  # a wrapper -> the names by which pkg-config gives its flags


class Batch(TypedDict):
    """What stands in for the scheduler of a batch job."""

    variables: dict[str, str]  # the runner fills in the folders and files among them
    hosts: list[str]  # of each rank, or none in a real job
    size: list[int] | None  # the ranks and nodes that a job may ask for, or None for any


class Script(TypedDict):
    """A shell command that runs in a project's folder, and makes its own launches.

    The job's workload then has one group, which says what surrounds each rank of those launches.
    """

    command: str
    shell: ShellFacts
    junit: str
    timeout: float  # for the whole command
    variables: dict[str, str]
    preloads: list[Program]  # for all that it starts, so that a process with no launcher is seen
    commands: dict[str, list[str]]  # on its PATH: a name -> the words that it stands for
    wrappers: Wrappers
    form: LauncherForm
    tuning: Tuning
    defaults: list[str]  # those of the ranks' variables that the script may set otherwise
    launchers: list[str]  # the names by which it can launch
    launcher: str  # the family's own, which answers such questions as `--version`
    launcher_args: list[str]  # come before the words of each launch
    machine: str  # what every rank's `uname -m` must be, or nothing if it is the host's own
    batch: NotRequired[Batch]


class Debugging(TypedDict):
    """What `debug-cell` does unless it is told otherwise."""

    command: str
    launch: int  # counted from 1
    rank: int
    call: str  # in which it failed, if that is known


class Shell(TypedDict):
    """What gives a person the ranks' compilers and launcher, under their plain names."""

    where: str  # the environment, in words
    hosts: list[str]
    lines: list[str]  # these compile and launch the cell
    commands: dict[str, list[str]]  # as in Script, like the launcher, its arguments and its form
    wrappers: Wrappers
    launcher: str
    launcher_args: list[str]
    form: NotRequired[LauncherForm]
    variables: dict[str, str]
    preloads: list[Program]
    starter: str  # as in RankGroup
    is_emulated: bool  # so the starter is qemu
    debugging: Debugging


class Claim(TypedDict):
    """A statement about the set-up that a probe's facts must bear out."""

    says: str
    fact: str
    match: NotRequired[list[str]]  # a pattern for each rank, or one for all
    groups: NotRequired[list[int]]  # ranks agree on the fact exactly when their numbers do
    skip: NotRequired[dict[str, str]]  # a value that shows the cell cannot exist -> the reason


class Probe(TypedDict):
    key: str
    workload: Workload
    claims: list[Claim]
    # A command, if any, that needs no MPI. It runs as root on each node, and prints further facts.
    survey: list[str]


class Launcher(TypedDict):
    command: list[str]
    nodes: list[int]  # each rank's
    rank_variables: list[str]  # a rank finds its number in the first of these that is set
    remote_ranks: bool  # ranks may be on other machines, where we cannot reach them


class ErrorPatterns(TypedDict):
    """Patterns for the text by which an MPI tells why it ended a job.

    They may capture `rank`, `code`, and the `what` and `detail` of an error.
    """

    error: list[str]
    abort: list[str]
    lost_peer: str  # in an error that only follows from another rank's end
    lost_message: list[str]  # the launcher dropped what a rank told it
    too_few_cores: list[str]  # in a launcher's refusal, once its lines are joined
    tolerates_deaths: str  # in a launcher's line, if the job may outlive a rank
    notices: list[str]  # text in a rank's output that is the MPI's, and not the program's
    python: bool  # the ranks run under mpi4py, so an exception may say why one ended


class Library(TypedDict):
    """What every process that calls MPI_Init must have loaded."""

    name: str
    version: str  # a pattern for what MPI_Get_library_version gives
    folders: list[str]  # its file is below one of these. Empty if we cannot know


class OutputChecks(TypedDict):
    """The reproducer's own patterns for what its ranks print."""

    require: list[str]
    forbid: list[str]
    skip_if: list[str]


NO_CHECKS = OutputChecks(require=[], forbid=[], skip_if=[])


class StackTools(TypedDict):
    native: str  # eu-stack
    python: str | None  # py-spy, for Python ranks


class Job(TypedDict):
    """One cell in the runner's terms. It is plain JSON and names no MPI family."""

    tree: str  # the digest of the reproducer's files, which the runner holds
    workload: Workload
    probes: list[Probe]
    watcher: Program
    binaries: dict[str, str]  # Program.key -> base64, for programs compiled before
    launcher: Launcher
    environment: dict[str, str]  # for the compiler and the launcher
    path: list[str]
    stack_tools: StackTools
    library: Library
    patterns: ErrorPatterns
    checks: OutputChecks
    script: NotRequired[Script]
    keep: NotRequired[list[str]]  # globs for files of the working folder that the report takes
    absent: NotRequired[list[str]]  # globs for the bare names of files that we left behind
    ignore: NotRequired[list[str]]  # patterns for output that is never compared
    reads_files: NotRequired[bool]  # whether the product has the files that the program wrote
    baseline: NotRequired[dict[str, Any]]  # a Baseline, with which a bundle compares its runs
    shell: NotRequired[Shell]  # of a job that is staged
    checker: NotRequired[str]  # the value of `--set check`
    noise: NotRequired[list[str]]  # its false reports, from probes that have been taken out


def false_reports_in(facts: Facts) -> list[str]:
    """Return the signatures of what a checker reported on a probe, which is a correct program."""
    return facts[0].get(FALSE_REPORTS, "").splitlines()


def programs_in(workload: Workload) -> list[Program]:
    return [group["program"] for group in workload["groups"] if "program" in group]


def preloads_in(workload: Workload) -> list[Program]:
    return [preload for group in workload["groups"] for preload in group["preloads"]]


def our_programs_in(job: Job) -> list[Program]:
    """Return the job's programs apart from the reproducer."""
    programs = [job["watcher"], *preloads_in(job["workload"])]
    if "script" in job:
        programs += job["script"]["preloads"]
    for probe in job["probes"]:
        programs += [*programs_in(probe["workload"]), *preloads_in(probe["workload"])]
    return programs


def group_of_each_rank(workload: Workload) -> list[RankGroup]:
    return [group for group in workload["groups"] for _ in range(group["count"])]
