"""Describes layers as data, and derives an image's tag from that data.

Every field of a step goes into the tag, except those marked `compare=False`. Such a field says
only what a thing is called or where it is fetched from, which may differ between machines.
"""

import re
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import IO

from matrix.core.git import tree_files
from matrix.core.model.build import FromSource
from matrix.core.model.digest import digest
from matrix.core.model.image import ImagePart
from matrix.core.paths import CONTAINERS
from matrix.images import archive, network, wheel_commands
from matrix.images.conda import CondaPackages
from matrix.images.network import Download
from matrix.images.toolchain import Platform
from matrix.images.wheels import WheelPackages
from matrix.platforms.distribution import Distribution

REPOSITORY = "mpi-matrix"
_SOURCED = re.compile(r"^ *\. /run/build/(\S+)$", re.MULTILINE)

Packages = CondaPackages | WheelPackages


@dataclass(frozen=True)
class RunScript:
    """Runs a shell script as root. Its files lie in /run/build, outside the layer."""

    name: str
    text: str
    arguments: tuple[str, ...] = ()
    files: Mapping[str, bytes | Download] = field(default_factory=dict)

    @property
    def command(self) -> list[str]:
        return ["sh", "-ec", self.text, self.name, *self.arguments]

    def fetch_files(self) -> dict[str, bytes]:
        return {
            name: file.fetch() if isinstance(file, Download) else file
            for name, file in self.files.items()
        }


@dataclass(frozen=True)
class UnpackConda:
    packages: CondaPackages
    prefix: str
    script: RunScript = field(default_factory=lambda: script_step("unpack-conda.sh"))

    @property
    def files(self) -> dict[str, bytes]:
        """Return what the script needs in its folder, besides the downloads."""
        request = self.packages.request_in_container(self.prefix)
        return {"unpack.py": self.packages.unpacker, "packages.json": request}


@dataclass(frozen=True)
class UnpackWheels:
    """Unpacks the wheels that suit the image's Python."""

    packages: WheelPackages
    prefix: str
    script: RunScript = field(default_factory=lambda: script_step("unpack-wheels.sh"))

    @property
    def files(self) -> dict[str, bytes]:
        return {"unpack.py": self.packages.unpacker}


@dataclass(frozen=True)
class CompileMpi:
    name: str = field(compare=False)
    source: FromSource = field(compare=False)
    source_digest: str
    family: str
    version: str
    prefix: str
    script: RunScript  # finds the source and its patches in /build
    needs: tuple["Layer", ...]  # what it is compiled on, which the image must have too
    tools: "Layer"  # what only compiling needs


Step = RunScript | UnpackConda | UnpackWheels | CompileMpi


@dataclass(frozen=True)
class Layer:
    """Steps that are committed together, and the variables that they set."""

    name: str = field(compare=False)
    steps: tuple[Step, ...]
    variables: Mapping[str, str] = field(default_factory=dict)

    def followed_by(self, *steps: Step) -> "Layer":
        """Return this layer with more steps. Saving a further layer would take seconds."""
        return replace(self, steps=(*self.steps, *steps))


def script_step(
    name: str, *arguments: str, files: Mapping[str, bytes | Download] | None = None
) -> RunScript:
    """Return the step that runs a script of `containers/layers`, with those that it sources."""
    folder = CONTAINERS / "layers"
    text = (folder / Path(name).name).read_text("utf-8")
    sourced = {each: (folder / each).read_bytes() for each in _SOURCED.findall(text)}
    return RunScript(name, text, arguments, {**sourced, **(files or {})})


def helper_files(*names: str) -> dict[str, bytes]:
    return {name: (CONTAINERS / "helpers" / name).read_bytes() for name in names}


def commands_step(commands: Mapping[str, bytes]) -> RunScript:
    """Return the step that installs these files in /usr/local/bin."""
    return script_step("commands.sh", *commands, files=commands)


def bootstrap_step(distribution: Distribution) -> RunScript:
    """Return the step that makes an installed system of Debian's unpacked packages."""
    return script_step("bootstrap.sh", distribution.codename)


def link_steps(packages: Packages, prefix: str) -> list[RunScript]:
    """Return the steps that make the symbolic links which the packages lack."""
    links = packages.links.items()
    return [script_step("link.sh", f"{prefix}/{name}", target) for name, target in links]


def prefix_steps(packages: Packages, prefix: str) -> tuple[Step, ...]:
    links = link_steps(packages, prefix)
    if isinstance(packages, CondaPackages):
        return (UnpackConda(packages, prefix), *links)
    return (UnpackWheels(packages, prefix), *links)


def wheel_data_step(prefix: str) -> RunScript:
    """Return the step that makes all modules of a user's unpacked wheels importable."""
    return script_step("wheel-data.sh", prefix)


def wheel_steps(wheels: WheelPackages, prefix: str) -> tuple[Step, ...]:
    """Return the steps that install a user's wheels, with their commands."""
    files = {"wheel_commands.py": Path(wheel_commands.__file__).read_bytes()}
    commands = script_step("wheel-commands.sh", prefix, files=files)
    return (*prefix_steps(wheels, prefix), wheel_data_step(prefix), commands)


def part_layer(part: ImagePart) -> Layer:
    """Return a part's layer. Helpers that no script reads are installed as commands."""
    steps: list[Step] = []
    if part.packages:
        steps.append(script_step("apt.sh", *part.packages))
    if part.script:
        steps.append(script_step(part.script, files=helper_files(*part.helpers)))
    elif part.helpers:
        steps.append(commands_step(helper_files(*part.helpers)))
    return Layer(part.name, tuple(steps))


def content_of(value: object) -> object:
    """Return all that decides what a layer or a step makes, in a form that `digest` takes."""
    if is_dataclass(value):
        names = [each.name for each in fields(value) if each.compare]
        return [type(value).__name__, {name: content_of(getattr(value, name)) for name in names}]
    if isinstance(value, Mapping):
        return {key: content_of(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [content_of(item) for item in value]
    return value


def official_base_identity(distribution: Distribution) -> str:
    """Return one name for the distribution's base, whether it was pulled or bootstrapped."""
    return digest(distribution.image, content_of(bootstrap_step(distribution)))


def tag_for(layers: Sequence[Layer], base_identity: str, platform: Platform) -> str:
    """Return the top layer's tag, which depends on all that lies below it."""
    content = digest(base_identity, platform.machine, content_of(list(layers)), length=12)
    return f"{REPOSITORY}/{layers[-1].name.lower()}:{content}"


def write_inputs(source: FromSource, out: IO[bytes]) -> None:
    """Write an archive of the source and its patches, laid out as `build-mpi.sh` expects."""
    with tarfile.open(fileobj=out, mode="w") as inputs:
        if source.form == "folder":
            folder = Path(source.location)
            for name in tree_files(folder):
                inputs.add(folder / name, f"source/{name}", filter=archive.anonymize)
        elif source.form == "debian":
            archive.add_file(inputs, "debian", source.location.encode())
        elif source.form == "tarball":
            archive.add_file(inputs, "tarball", Path(source.location).read_bytes())
        else:
            archive.add_file(inputs, "tarball", network.download(source.location, source.sha256))
        for number, patch in enumerate(map(Path, source.patches), 1):
            archive.add_file(inputs, f"patches/{number:03}-{patch.name}", patch.read_bytes())
    out.seek(0)
