"""Writes layers as a Dockerfile, with the files that its steps need."""

import io
import shlex
from collections.abc import Iterator, Sequence
from typing import assert_never

from matrix.core.paths import CONTAINERS
from matrix.core.templating import render_template
from matrix.images.layers import (
    CompileMpi,
    Layer,
    RunScript,
    UnpackConda,
    UnpackWheels,
    script_step,
    write_inputs,
)
from matrix.images.toolchain import FETCHING_TOOLS


def dockerfile_context(
    base: str, layers: Sequence[Layer], title: str, tag: str, last_instructions: list[str]
) -> dict[str, bytes]:
    """Return the files from which `docker build` makes these layers, by their paths."""
    files: dict[str, bytes] = {}
    done: list[RunScript] = []
    described = []
    for layer in layers:
        runs = []  # the folder and the command of each of its scripts
        for script in _scripts_of(layer):
            if script in done and script == _fetching_tools():
                continue
            done.append(script)
            folder = f"steps/{len(done):02}"
            own = script.fetch_files() | {script.name: script.text.encode()}
            files |= {f"{folder}/{name}": content for name, content in own.items()}
            command = ["sh", "-e", f"/run/build/{script.name}", *script.arguments]
            runs.append((folder, shlex.join(command)))
        described.append({"name": layer.name, "runs": runs, "variables": layer.variables})
    dockerfile = render_template(
        CONTAINERS / "bundle/Dockerfile.jinja",
        cell=title,
        tag=tag,
        base=base,
        layers=described,
        configuration=last_instructions,
    )
    return files | {"Dockerfile": dockerfile.encode()}


def _scripts_of(layer: Layer) -> Iterator[RunScript]:
    for step in layer.steps:
        match step:
            case RunScript():
                yield step
            case UnpackConda():
                yield from _unpacking(step, ["--no-deps", "--no-cache-dir", step.packages.rattler])
            case UnpackWheels():
                yield from _unpacking(step, step.packages.pip_arguments)
            case CompileMpi():
                inputs = io.BytesIO()
                write_inputs(step.source, inputs)
                yield from _scripts_of(step.tools)
                yield script_step("unpack-source.sh", files={"source.tar": inputs.getvalue()})
                yield step.script
                yield script_step("remove.sh", "/build", "/ccache")
            case _:
                assert_never(step)


def _unpacking(step: UnpackConda | UnpackWheels, wheels: list[str]) -> Iterator[RunScript]:
    """Yield the scripts that download and unpack. One RUN does both, so no download stays."""
    unpack = step.script
    files = step.files | {unpack.name: unpack.text.encode()}
    yield _fetching_tools()
    yield script_step("fetch-and-unpack.sh", unpack.name, step.prefix, *wheels, files=files)


def _fetching_tools() -> RunScript:
    """Return the script that lets the image download packages. It is needed only once."""
    return script_step("apt.sh", *FETCHING_TOOLS)
