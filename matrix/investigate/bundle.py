"""Makes a cell's bundle, and runs it to see that it shows what the cell showed."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from docker.errors import APIError

from matrix.core.errors import UsageError
from matrix.core.model.answers import BundleAnswer, premises_of
from matrix.core.model.cell import Cell
from matrix.core.model.result import Result
from matrix.core.model.tree import Tree
from matrix.core.paths import scratch_folder
from matrix.core.protocol.cluster import TOOLS, ContainerSpec
from matrix.core.protocol.diagnosis import Cause, Verdict
from matrix.core.protocol.staging import BUNDLE_FOLDER, bundle_command
from matrix.engines.docker import DockerEngine, DockerInstaller, run_bundle
from matrix.images import archive, transfer
from matrix.images.daemon import RUN_LABEL, Daemon, daemon_faults
from matrix.inputs.builds import with_content
from matrix.investigate.bundle_files import Bundle, most_runs
from matrix.lab.lab import Lab
from matrix.lab.plan import Plan, plan_as_it_ran
from matrix.platforms.families import FAMILIES

# Docker gives 64 MiB of shared memory, which more ranks than these can fill.
_RANKS_IN_DEFAULT_SHARED_MEMORY = 8
_MOST_OUTPUT = 4000


def bundle(
    lab: Lab, result: Result, tag: str | None = None, save: Path | None = None, push: bool = False
) -> BundleAnswer:
    """Make the cell's image and try it. It is pushed only if it gives the cell's verdict."""
    name = checked_name(tag, push)
    check_can_bundle(result)
    installer, note = lab.installer, lab.observer.note
    if not (isinstance(installer, DockerInstaller) and isinstance(lab.engine, DockerEngine)):
        raise UsageError(f"a bundle is a Docker image, and the engine is {lab.engine.name}")
    daemon = lab.engine.daemon
    plan = plan_as_it_ran(without_private_files(lab.cell_of(result)), result, lab.folder, installer)
    check_same_release(result, plan)
    if result.provenance.image_id not in ("", plan.installation.image_id):
        note("The MPI's image has been built anew since the cell ran.")
    made, output = _make_and_try(daemon, result, plan, name, note)
    verdict = _verdict_in(output)
    context = f"bundles/{re.sub(r'[^A-Za-z0-9_.-]', '-', made.tag)[-200:]}"
    made.write_context(installer.design(plan.image_request).layers, lab.folder.file(context))
    if save:
        note(f"Saving it to {save}")
        transfer.save(daemon, made.tag, save)
    pushed = ""
    if push and verdict is result.verdict:
        note(f"Pushing {made.tag}")
        pushed = transfer.push(daemon, made.tag)
    script = FAMILIES[result.build.family].launcher_info
    plain = ContainerSpec(made.container.memory)
    answer = BundleAnswer(
        repro=result.repro,
        cells=premises_of([result]),
        image=made.tag,
        command=bundle_command(made.tag, made.container),
        shell=" ".join(["docker run --rm -it", *made.container.flags(), made.tag, "shell"]),
        verdict=verdict,
        output="" if verdict is result.verdict else output[-_MOST_OUTPUT:],
        most_runs=most_runs(result),
        context=context,
        saved=save.name if save else "",
        pushed=pushed,
        packages=plan.installation.packages,
        launcher_info=script and run_bundle(daemon, made.tag, ["shell", "-c", script], plain),
    )
    return lab.store(answer)


def checked_name(tag: str | None, push: bool) -> tuple[str, str]:
    if push and not tag:
        raise UsageError("--push needs --tag, to say where: --tag REGISTRY/NAME")
    return transfer.checked_reference(tag) if tag else ("", "")


def check_can_bundle(result: Result) -> None:
    if not result.verdict.is_judged:
        raise UsageError(f"{result.id} is `{result.verdict}`, so it has nothing to show")
    if result.diagnosis.kind is Cause.SLOWER:
        raise UsageError(
            f"{result.id} is slower than its reference, which an image with one build cannot show"
            " on another machine. Hand over the cell's rerun command, which `show` prints"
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


def _make_and_try(
    daemon: Daemon, result: Result, plan: Plan, name: tuple[str, str], say: Callable[[str], None]
) -> tuple[Bundle, str]:
    """Return the bundle and its output, with as few flags as will show the failure."""
    tags: set[str] = set()
    output = ""
    for container in _needs_from_least_to_most(plan):
        if tags:
            say(f"It gave `{_verdict_in(output)}`; trying with {' '.join(container.flags())}")
        made = Bundle(result, plan, container, *name)
        tags.add(made.tag)
        _commit(daemon, made)
        say(f"Running {made.tag}")
        output = run_bundle(daemon, made.tag, [], container)
        if _verdict_in(output) is result.verdict:
            break
    for tag in tags - {made.tag}:
        with contextlib.suppress(APIError):
            daemon.api.remove_image(tag)
    return made, output


def _commit(daemon: Daemon, made: Bundle) -> None:
    """Make the image in one step, where `docker build` would save a layer for each instruction."""
    tools = archive.of_files({name: file.content for name, file in made.tool_files.items()})
    changes = [*made.configuration, f'LABEL {RUN_LABEL}=""']
    with daemon_faults(f"making {made.tag}"):
        container = daemon.create_as_it_is(made.plan.installation.image, [], {})
        try:
            daemon.api.put_archive(container, TOOLS, tools)
            _put_tree(daemon, container, made.tree)
            daemon.api.commit(container, *made.tag.rsplit(":", 1), changes=changes)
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
