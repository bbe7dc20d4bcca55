"""Makes a cell's bundle, and runs it to see that it shows what the cell showed."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from docker.errors import APIError

from matrix.core.errors import UsageError
from matrix.core.model.cell import Cell
from matrix.core.model.result import Result
from matrix.core.model.tree import Tree
from matrix.core.paths import scratch_folder
from matrix.core.protocol.cluster import TOOLS, ContainerSpec
from matrix.core.protocol.diagnosis import Cause, Verdict
from matrix.core.protocol.staging import BUNDLE_FOLDER
from matrix.engines.docker import run_bundle
from matrix.images import archive
from matrix.images.daemon import RUN_LABEL, Daemon, daemon_faults
from matrix.inputs.builds import with_content
from matrix.investigate.bundle_files import Bundle
from matrix.lab.plan import Plan

# Docker gives 64 MiB of shared memory, which more ranks than these can fill.
_RANKS_IN_DEFAULT_SHARED_MEMORY = 8


@dataclass(frozen=True)
class Trial:
    """A trial is one run of a bundle, with the verdict that it printed."""

    bundle: Bundle
    verdict: Verdict
    output: str

    @property
    def shows_it(self) -> bool:
        return self.verdict is self.bundle.result.verdict


def check_can_bundle(result: Result) -> None:
    if not result.verdict.is_judged:
        raise UsageError(f"{result.id} is `{result.verdict}`, so it has nothing to show")
    if result.diagnosis and result.diagnosis.kind is Cause.SLOWER:
        raise UsageError(
            f"{result.id} is slower than its reference, which an image with one build cannot show"
            " on another machine. Hand over the command that `mpi-matrix show` prints for the cell"
        )
    if not result.image:
        raise UsageError(
            f"{result.id} ran with no image, on the {result.provenance.engine} engine;"
            " run it with --engine docker first"
        )
    if with_content(result.build) != result.build:
        raise UsageError(f"the source of {result.mpi} has changed since {result.id} ran")


def without_private_files(cell: Cell) -> Cell:
    """Return the cell without what an earlier release stored, and this one leaves behind."""
    tree = cell.reproducer.files.without(cell.reproducer.files.private)
    data = tuple(name for name in cell.reproducer.data if name in tree)
    return replace(cell, reproducer=replace(cell.reproducer, files=tree, data=data))


def check_same_release(result: Result, plan: Plan) -> None:
    package = result.provenance.package
    if result.build.rolls and package not in plan.installation.packages:
        raise UsageError(f"{result.mpi} is no longer {package}; run {result.id} again first")


def make_and_try(
    daemon: Daemon, result: Result, plan: Plan, name: tuple[str, str], say: Callable[[str], None]
) -> Trial:
    """Ask for as few flags as will do. A failure may need more than it seems to."""
    trials: list[Trial] = []
    for container in _needs_from_least_to_most(plan):
        if trials:
            say(f"It gave `{trials[-1].verdict}`; trying with {' '.join(container.flags())}")
        bundle = Bundle(result, plan, container, *name)
        _commit(daemon, bundle)
        say(f"Running {bundle.tag}")
        output = run_bundle(daemon, bundle.tag, [], container)
        trials.append(Trial(bundle, _verdict_in(output), output))
        if trials[-1].shows_it:
            break
    for tag in {trial.bundle.tag for trial in trials} - {trials[-1].bundle.tag}:
        with contextlib.suppress(APIError):
            daemon.api.remove_image(tag)
    return trials[-1]


def output_of(daemon: Daemon, bundle: Bundle, script: str) -> str:
    container = ContainerSpec(bundle.container.memory)
    return run_bundle(daemon, bundle.tag, ["shell", "-c", script], container)


def _commit(daemon: Daemon, bundle: Bundle) -> None:
    """Make the image in one step, where `docker build` would save a layer for each instruction."""
    tools = archive.of_files({name: file.content for name, file in bundle.tool_files.items()})
    changes = [*bundle.configuration, f'LABEL {RUN_LABEL}=""']
    with daemon_faults(f"making {bundle.tag}"):
        container = daemon.create_as_it_is(bundle.plan.installation.image, [], {})
        try:
            daemon.api.put_archive(container, TOOLS, tools)
            _put_tree(daemon, container, bundle.tree)
            daemon.api.commit(container, *bundle.tag.rsplit(":", 1), changes=changes)
        finally:
            daemon.remove(container)


def _put_tree(daemon: Daemon, container: str, tree: Tree) -> None:
    with scratch_folder() as scratch, (scratch / "cell.tar").open("w+b") as file:
        file.writelines(tree.tar(BUNDLE_FOLDER.lstrip("/"), archive.USER_ID))
        file.seek(0)
        daemon.api.put_archive(container, "/", file)


def _needs_from_least_to_most(plan: Plan) -> list[ContainerSpec]:
    most = plan.session.container
    if most.as_root or most.peers:
        return [most]
    least = replace(most, capabilities=(), extra_hosts={})
    if plan.cell.ranks <= _RANKS_IN_DEFAULT_SHARED_MEMORY:
        least = replace(least, shared_memory=0)
    return [least, most]


def _verdict_in(output: str) -> Verdict:
    match output.strip().rpartition("\n")[2].split():
        case ["verdict:", verdict, *_] if verdict in list(Verdict):
            return Verdict(verdict)
    return Verdict.BROKEN
