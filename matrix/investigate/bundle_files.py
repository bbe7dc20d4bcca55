"""What a bundle holds: the files of its last layer, and the Dockerfile of all of it."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

from matrix.core.files import remove_tree
from matrix.core.model.digest import digest
from matrix.core.model.result import Result
from matrix.core.model.tree import Entry, Tree, tree_of
from matrix.core.paths import CONTAINERS
from matrix.core.protocol.archive import File, write_files
from matrix.core.protocol.cluster import HEAD, START, TOOLS, USER, WORK, ContainerSpec
from matrix.core.protocol.diagnosis import Verdict
from matrix.core.protocol.staging import ABOUT, BUNDLE_FOLDER, COMPOSE, BundleManifest, staged_files
from matrix.core.templating import render_template
from matrix.engines.engine import tools
from matrix.images.daemon import LABEL
from matrix.images.dockerfile import dockerfile_context
from matrix.images.layers import Layer
from matrix.lab.command_lines import compile_line, launch_line
from matrix.lab.plan import Plan
from matrix.platforms.distribution import distribution_of
from matrix.platforms.families import FAMILIES
from matrix.results.rates import failure_rate, runs_to_be_sure

# Apart from our other images, so that `clean` leaves bundles alone.
_REPOSITORY = "mpi-matrix-bundle"
_RUNS_OF_A_KNOWN_RACE, _MOST_RUNS = 20, 500


def most_runs(result: Result) -> int:
    """Return enough runs for a flaky failure to show."""
    if not result.verdict.is_failure:
        return 1
    rate = failure_rate(result)
    if rate < 1:
        return runs_to_be_sure(rate, _RUNS_OF_A_KNOWN_RACE, _MOST_RUNS)
    return _RUNS_OF_A_KNOWN_RACE if {Verdict.PASS} < set(result.allowed) else 1


@dataclass(frozen=True)
class Bundle:
    """The cell's image with one more layer: the runner, and the staged job."""

    result: Result
    plan: Plan
    container: ContainerSpec  # what its reader must give it
    repository: str = ""  # the user's, if they name one
    version: str = ""

    @cached_property
    def tag(self) -> str:
        result, layers = self.result, (self._tool_files(tag=""), self.cell_files)
        files = [{name: asdict(file) for name, file in each.items()} for each in layers]
        # The job names its tree by digest.
        content = digest(self.plan.installation.image_id, files, length=12)
        words = result.id.split("/")
        if not self.repository:  # ours names the reproducer already
            words = words[1:]
        readable = re.sub(r"[^A-Za-z0-9_.]+", "-", "-".join(words)).strip(".-")[:110]
        name = re.sub(r"[^a-z0-9]+", "-", result.repro.lower())[:60].strip("-") or "cell"
        repository = self.repository or f"{_REPOSITORY}/{name}"
        return f"{repository}:{self.version or f'{readable}-{content}'}"

    @property
    def tool_files(self) -> dict[str, File]:
        return self._tool_files(self.tag)

    @property
    def cell_files(self) -> dict[str, File]:
        return staged_files(self.plan.job, self.plan.session.cluster, WORK)

    @property
    def tree(self) -> Tree:
        """All of `/cell`. The `cell_files` hold parts of the user's files, and their input."""
        cell = self.plan.cell
        own = cell.reproducer.files
        staged = tree_of({n: Entry(f.content, f.attributes) for n, f in self.cell_files.items()})
        staged = staged.no_more_readable_than(own.mode & (cell.input.mode if cell.input else 0o666))
        return own.with_files({name: staged.entries[name] for name in staged})

    @property
    def configuration(self) -> list[str]:
        """The image's labels and entry point, as instructions of a Dockerfile."""
        # As in the cell, the working folder is on a plain file system and not an overlay.
        volumes = [WORK, *self.container.volumes]
        return [
            *(f"LABEL {name}={json.dumps(value)}" for name, value in self._labels().items()),
            f"VOLUME {json.dumps(volumes)}",
            f"WORKDIR {BUNDLE_FOLDER}",
            f"USER {self.container.user}",
            f"ENTRYPOINT {json.dumps([*START, 'bundle'])}",
            'CMD ["run"]',
        ]

    def write_context(self, layers: Sequence[Layer], folder: Path) -> None:
        remove_tree(folder / "cell")  # one tag may have named another tree before
        (folder / "cell").mkdir(parents=True)
        self.tree.write_to(folder / "cell")
        write_files(self.context(layers), folder)

    def context(self, layers: Sequence[Layer]) -> dict[str, File]:
        """Return what `docker build` needs, besides the `tree`, to make it all anew."""
        copies = [f"COPY tools {TOOLS}/", f"COPY --chown={USER}:{USER} cell {BUNDLE_FOLDER}/"]
        base = distribution_of(self.result.build).image
        last = copies + self.configuration
        recipe = dockerfile_context(base, layers, self.result.id, self.tag, last)
        files = {name: File(content) for name, content in recipe.items()}
        files |= {f"tools/{name}": file for name, file in self.tool_files.items()}
        if self.container.peers:
            files[COMPOSE] = files[f"tools/{COMPOSE}"]
        return files

    def _tool_files(self, tag: str) -> dict[str, File]:
        result, family = self.result, FAMILIES[self.result.build.family]
        about = BundleManifest(
            tag=tag,
            facts={
                "cell": result.id,
                "library": result.provenance.library or result.mpi,
                **self._commands(),
                "preloaded": "; ".join(
                    each.description for each in self.plan.contribution.preloads
                ),
                "reported": f"{result.rate} {result.reason}".strip(),
            },
            most_runs=most_runs(result),
            container=asdict(self.container),
            without_cross_memory=family.without_cross_memory(result.build),
            without_a_network={} if self.container.no_network else family.without_a_network(),
        )
        files = {**tools(), ABOUT: File(json.dumps(about, indent=1).encode())}
        if self.container.peers:
            template = CONTAINERS / f"bundle/{COMPOSE}.jinja"
            text = render_template(template, tag=tag, spec=self.container, head=HEAD, work=WORK)
            files[COMPOSE] = File(text.encode())
        return files

    def _commands(self) -> dict[str, str]:
        if self.plan.cell.command:
            return {"command": self.plan.cell.command}
        return {"compile": compile_line(self.plan.job), "launch": launch_line(self.plan.job)}

    def _labels(self) -> dict[str, str]:
        result, oci = self.result, "org.opencontainers.image"
        summary = f"{result.repro} on {result.mpi} in {result.env} with {result.ranks} ranks"
        return {
            f"{oci}.title": result.id,
            f"{oci}.description": f"An MPI reproducer: {summary}. Reported: {result.rate}",
            f"{oci}.created": result.finished,
            f"{oci}.revision": result.source.digest,
            f"{LABEL}.version": metadata.version("mpi-matrix"),
            f"{LABEL}.mpi": result.mpi,
            f"{LABEL}.env": result.env,
            f"{LABEL}.verdict": result.verdict,
            f"{LABEL}.flags": " ".join(self.container.flags()),
        }
