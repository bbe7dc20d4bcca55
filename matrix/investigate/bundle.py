"""Makes a cell's bundle, and runs it to see that it shows what the cell showed."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from matrix.core.errors import BrokenError, UsageError
from matrix.core.model.answers import BundleAnswer, premises_of
from matrix.core.model.cell import Cell
from matrix.core.model.result import Result
from matrix.core.model.signature import is_shown_again
from matrix.core.model.tree import Tree
from matrix.core.paths import scratch_folder
from matrix.core.protocol.cluster import TOOLS, ContainerSpec
from matrix.core.protocol.diagnosis import Cause
from matrix.core.protocol.reason import reason_for
from matrix.core.protocol.staging import BUNDLE_FOLDER, BundleReply, bundle_command, shell_command
from matrix.engines.docker import DockerEngine, DockerInstaller, ask_bundle
from matrix.images import archive, transfer
from matrix.images.daemon import RUN_LABEL, Daemon, daemon_faults
from matrix.inputs.builds import with_content
from matrix.investigate.bundle_facts import (
    about_the_build,
    components_that_run,
    size_in_registry,
    variables_set,
)
from matrix.investigate.bundle_files import Bundle, most_runs
from matrix.lab.by_hand import plan_as_it_ran, with_debuggers
from matrix.lab.lab import Lab
from matrix.lab.plan import Plan

# Docker gives 64 MiB of shared memory, which more ranks than these can fill.
_RANKS_IN_DEFAULT_SHARED_MEMORY = 8
_MOST_OUTPUT = 4000
_MOST_TRIES = 3


@dataclass(frozen=True)
class _Tried:
    made: Bundle
    reply: BundleReply  # of its last try
    is_confirmed: bool


def bundle(
    lab: Lab,
    result: Result,
    tag: str | None = None,
    save: Path | None = None,
    push: bool = False,
    for_a_report: bool = True,
) -> BundleAnswer:
    """Make the cell's image and try it. It is pushed only if it shows what the cell showed."""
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
    plan = with_debuggers(plan, installer, note)
    lab.observer.running(None)  # no layer is being built any more
    layers = installer.design(plan.image_request).layers
    with _drafts(daemon) as commit:
        tried, image = _make_and_try(
            daemon, commit, Bundle(result, plan, _least(plan), *name), note
        )
        made, diagnosis = tried.made, tried.reply.diagnosis
        configure, launcher_info, components = "", "", dict[str, tuple[str, ...]]()
        if for_a_report:
            note("Running it once more, to see which components run")
            configure, launcher_info = about_the_build(daemon, image, plan)
            components = components_that_run(daemon, image, made)
        with daemon_faults(f"naming {made.tag}"):
            daemon.api.tag(image, *made.tag.rsplit(":", 1))
            size = daemon.api.inspect_image(image)["Size"]
    context = f"bundles/{re.sub(r'[^A-Za-z0-9_.-]', '-', made.tag)[-200:]}"
    made.write_context(layers, lab.folder.file(context))
    pushed, download = "", 0
    if save:
        note(f"Saving it to {save}")
        transfer.save(daemon, made.tag, save)
        download = save.stat().st_size
    if push and tried.is_confirmed:
        note(f"Pushing {made.tag}")
        pushed = transfer.push(daemon, made.tag)
        download = size_in_registry(made.tag)
    is_another = diagnosis.verdict is result.verdict and not tried.is_confirmed
    answer = BundleAnswer(
        repro=result.repro,
        cells=premises_of([result]),
        image=made.tag,
        command=bundle_command(made.tag, made.container),
        shell=shell_command(made.tag, made.container),
        verdict=diagnosis.verdict,
        other_failure=reason_for(diagnosis) if is_another else "",
        output="" if tried.is_confirmed else _output_of(tried.reply),
        runs=tried.reply.runs,
        most_runs=most_runs(result),
        context=context,
        saved=save.name if save else "",
        pushed=pushed,
        packages=plan.installation.packages,
        launcher_info=launcher_info,
        configure=configure,
        components=components,
        variables=variables_set(plan, layers),
        can_debug=plan.image_request.debuggers,
        size=size,
        download=download,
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
    daemon: Daemon, commit: Callable[[Bundle], str], least: Bundle, say: Callable[[str], None]
) -> tuple[_Tried, str]:
    """Return the bundle with as few flags as will show the failure, and its image's id."""
    say(f"Running {least.tag}")
    image = commit(least)
    tried, most = _try(daemon, image, least), least.plan.session.container
    if tried.is_confirmed or most == least.container:
        return tried, image
    say(f"It did not end as the cell did; trying with {' '.join(most.flags())}")
    made = replace(least, container=most)
    image = commit(made)
    return _try(daemon, image, made), image


def _try(daemon: Daemon, image: str, made: Bundle) -> _Tried:
    """A failure of the right kind gets further tries, since its place or its words may vary."""
    result, seen = made.result, []
    reported = [run.diagnosis for run in result.runs if run.verdict is result.verdict]
    for _ in range(_MOST_TRIES):
        reply = ask_bundle(daemon, image, ["confirm"], made.container)
        seen.append(reply.diagnosis)
        if any(is_shown_again(each, seen) for each in reported):
            return _Tried(made, reply, is_confirmed=True)
        if not reply.diagnosis.verdict.is_failure:
            break
    return _Tried(made, reply, is_confirmed=False)


def _output_of(reply: BundleReply) -> str:
    ending = f"verdict: {reply.diagnosis.verdict} {reason_for(reply.diagnosis)}"
    return f"{reply.log[-_MOST_OUTPUT:]}\n{ending}"


@contextlib.contextmanager
def _drafts(daemon: Daemon) -> Iterator[Callable[[Bundle], str]]:
    """Yield what makes an image with no name. One that has none in the end is removed."""
    images: list[str] = []

    def commit(made: Bundle) -> str:
        images.append(_commit(daemon, made))
        return images[-1]

    try:
        yield commit
    finally:
        for image in images:
            with contextlib.suppress(BrokenError), daemon_faults("removing an image"):
                if not daemon.api.inspect_image(image)["RepoTags"]:
                    daemon.api.remove_image(image)


def _commit(daemon: Daemon, made: Bundle) -> str:
    """Make the image in one step, where `docker build` would save a layer for each instruction."""
    tools = archive.of_files({name: file.content for name, file in made.tool_files.items()})
    changes = [*made.configuration, f'LABEL {RUN_LABEL}=""']
    with daemon_faults(f"making {made.tag}"):
        container = daemon.create_as_it_is(made.plan.installation.image, [], {})
        try:
            daemon.api.put_archive(container, TOOLS, tools)
            _put_tree(daemon, container, made.tree)
            return str(daemon.api.commit(container, changes=changes)["Id"])
        finally:
            daemon.remove(container)


def _put_tree(daemon: Daemon, container: str, tree: Tree) -> None:
    with scratch_folder() as scratch, (scratch / "cell.tar").open("w+b") as file:
        file.writelines(tree.tar(BUNDLE_FOLDER.lstrip("/"), archive.USER_ID))
        file.seek(0)
        daemon.api.put_archive(container, "/", file)


def _least(plan: Plan) -> ContainerSpec:
    most = plan.session.container
    if most.as_root or most.peers:
        return most
    least = replace(most, capabilities=(), extra_hosts={})
    if plan.cell.ranks <= _RANKS_IN_DEFAULT_SHARED_MEMORY:
        return replace(least, shared_memory=0)
    return least
