"""Builds images on a Docker daemon, one layer at a time.

A layer is committed from a container, not built from a Dockerfile, because the builder that the
SDK reaches has no secrets: a proxy's password or a private CA would stay in the image.
"""

import contextlib
import logging
import re
import shlex
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO, assert_never

from docker.types import Mount

from matrix.core import paths
from matrix.core.children import Children
from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.model.digest import digest
from matrix.core.model.host import Host
from matrix.core.paths import cache_lock, scratch_folder
from matrix.core.text import with_detail
from matrix.core.time_to_go import counting_down
from matrix.images import archive, network, transfer
from matrix.images.daemon import LABEL, RUN_LABEL, Daemon, daemon_faults, frames, hang_up, send
from matrix.images.housekeeping import note_use
from matrix.images.layers import (
    REPOSITORY,
    CompileMpi,
    Layer,
    RunScript,
    Step,
    UnpackConda,
    UnpackWheels,
    bootstrap_step,
    content_of,
    official_base_identity,
    tag_for,
    write_inputs,
)
from matrix.images.toolchain import Platform, platform_named
from matrix.images.transfer import Registry
from matrix.images.wheels import WheelPackages
from matrix.platforms.distribution import Distribution

PACKAGES_LABEL = f"{LABEL}.packages"
_APT_OPTIONS = "-o Acquire::Retries=3 -o Acquire::Languages=none -o APT::Update::Error-Mode=any"
_UNPACKING = "mpi-matrix-unpacking"  # not in /run/build, which takes memory
_ERROR_LINE = re.compile(r"^E: .*|^.*\berror\b.*", re.MULTILINE | re.IGNORECASE)
_COMPILER_ERROR = re.compile(r"^.*(?:\berror:|undefined reference|^E: ).*", re.MULTILINE | re.I)
_UNAVAILABLE = re.compile(r"^unavailable (.+)", re.MULTILINE)  # a script's reason for a skip
_log = logging.getLogger(__name__)
# It is called with the name of what is being made, and the latest line of its output.
Say = Callable[[str, str], None]

_CCACHE_VOLUME = "mpi-matrix-ccache"
_UNPACKED_DEBIAN = f"{REPOSITORY}/unpacked-debian"
# These are guesses, for work that this machine has not done before.
_SECONDS_FOR_THE_BASE, _SECONDS_FOR_A_LAYER = 60, 30
_SECONDS_TO_CONFIGURE, _CORE_SECONDS_TO_COMPILE = 240, 700


class BuildContainer:
    """Starts from the layer below, is changed by steps, and is then committed."""

    def __init__(
        self, daemon: Daemon, parent: str, say: Callable[[str], None], ccache: str = ""
    ) -> None:
        """Start the container. With a volume's name in `ccache`, it has /ccache and /build."""
        daemon.check_can_commit()
        self._daemon, self._api, self._say = daemon, daemon.api, say
        labels = self._api.inspect_image(parent)["Config"].get("Labels") or {}
        self.packages: list[str] = labels.get(PACKAGES_LABEL, "").split()
        needs: dict[str, object] = {"tmpfs": {"/run/build": "mode=755"}}
        # The host's network reaches what the host reaches: a proxy on loopback, a VPN's DNS.
        # A daemon that remaps users refuses it.
        if "name=userns" not in (daemon.info.get("SecurityOptions") or []):
            needs["network_mode"] = "host"
        if ccache:
            labels = {LABEL: "1"}
            needs["mounts"] = [Mount("/ccache", ccache, labels=labels), Mount("/build", None)]
        self._container, self._link = daemon.start(
            parent, ["cat"], needs, user="0", hostname="builder"
        )
        self._apt_options = _APT_OPTIONS
        if certificates := network.ca_certificates():
            self._copy_in({"ca.pem": certificates})
            self._apt_options += " -o Acquire::https::CaInfo=/run/build/ca.pem"

    def run_script(self, step: RunScript) -> str:
        """Run the script, record the packages that it says it installed, and return its output."""
        _log.debug("running %s", shlex.join([step.name, *step.arguments]))
        self._copy_in(step.fetch_files())
        output = self._execute(step.command)
        for name, version in re.findall(r"^installed (\S+) (\S+)$", output, re.MULTILINE):
            self.packages.append(f"{name}={version}")
        return output

    def python_version(self) -> str:
        program = "import sys; print('%d.%d' % sys.version_info[:2])"
        return self._execute(["python3", "-c", program]).split()[-1]

    def add_archive(self, tar: IO[bytes], folder: str) -> None:
        self._api.put_archive(self._container, folder, tar)

    def copy_out(self, path: str, tar: Path) -> None:
        with tar.open("wb") as out:
            out.writelines(self._api.get_archive(self._container, path)[0])

    def unpack(self, step: UnpackConda | UnpackWheels, downloads: Mapping[str, Path]) -> None:
        """Unpack packages in the container. The host's disk may ignore case, modes or links."""
        with archive.scratch_file() as tar:
            with tarfile.open(fileobj=tar, mode="w", dereference=True) as inputs:
                for name, content in step.files.items():
                    archive.add_file(inputs, f"{_UNPACKING}/{name}", content)
                for name, file in downloads.items():
                    inputs.add(file, f"{_UNPACKING}/{name}", filter=archive.anonymize)
            tar.seek(0)
            self.add_archive(tar, "/")
        self.run_script(replace(step.script, arguments=(f"/{_UNPACKING}", step.prefix)))
        self._execute(["rm", "-r", f"/{_UNPACKING}"])
        self.packages += step.packages.names

    def commit(self, tag: str, variables: Mapping[str, str]) -> None:
        self._say("saving the layer")
        labels = {LABEL: "1", RUN_LABEL: "", PACKAGES_LABEL: " ".join(self.packages)}
        config = {"Env": [f"{k}={v}" for k, v in variables.items()], "Labels": labels}
        changes = ['CMD ["bash"]', "WORKDIR /work"]
        image = self._api.commit(self._container, conf=config, changes=changes, pause=False)["Id"]
        # A container that went in mid-commit may have left half a layer. It gets no name.
        if (
            self._daemon.closed
            or not self._api.inspect_container(self._container)["State"]["Running"]
        ):
            raise BrokenError("the container that made the layer was stopped")
        self._api.tag(image, *tag.rsplit(":", 1))

    def close(self) -> None:
        self._daemon.remove(self._container)
        hang_up(self._link)

    def _copy_in(self, files: dict[str, bytes]) -> None:
        """Put files in /run/build, which is no part of the layer."""
        for name, content in files.items():
            # The daemon's own copying does not reach into a tmpfs.
            command = ["sh", "-c", 'head -c "$1" > "/run/build/$0"', name, str(len(content))]
            execution = self._api.exec_create(self._container, command, stdin=True)
            link = self._api.exec_start(execution, socket=True)
            try:
                send(link, content)
                list(frames(link))
            finally:
                hang_up(link)

    def _execute(self, command: list[str]) -> str:
        variables = network.proxy_variables() | {"DEBIAN_FRONTEND": "noninteractive"}
        variables["APT_OPTIONS"] = self._apt_options
        execution = self._api.exec_create(self._container, command, environment=variables)
        chunks = []
        for chunk in self._api.exec_start(execution, stream=True):
            chunks.append(chunk)
            self._say(chunk.decode(errors="replace").strip().rpartition("\n")[2])
        output = b"".join(chunks).decode(errors="replace")
        status = self._api.exec_inspect(execution)["ExitCode"]
        if status != 0:
            if refusal := _UNAVAILABLE.search(output):
                raise UnavailableError(refusal[1])
            error_line = _ERROR_LINE.search(output)
            reason = error_line[0].strip() if error_line else f"a step gave status {status}"
            raise BrokenError(reason, output)
        return output


@dataclass(frozen=True)
class ImageBuilder:
    """Finds, pulls or builds each layer of an image, and builds none twice."""

    daemon: Daemon
    host: Host
    children: Children
    distribution: Distribution
    base: str
    say: Say
    registry: Registry | None

    @property
    def _platform(self) -> Platform:
        return platform_named(self.host.platform)

    def tag_of(self, layers: Sequence[Layer]) -> str:
        return tag_for(layers, self._base_identity(), self._platform)

    def build(self, layers: Sequence[Layer]) -> str:
        """Return the top layer's tag, after pulling or building the layers that are missing."""
        with daemon_faults(f"building the image for {layers[-1].name}"):
            tag = self.tag_of(layers)
            if self.daemon.inspect(tag):
                _log.debug("found the image %s", tag)
            else:
                self._obtain_once(layers, tag)
            note_use(tag)
            if self.registry and self.registry.should_push(tag):
                self.say(f"the image cache for {layers[-1].name}", "pushing")
                self.registry.store(self.daemon, tag)
        return tag

    def _obtain_once(self, layers: Sequence[Layer], tag: str) -> None:
        with cache_lock(digest(tag)):
            if tag in self.daemon.failed_builds:
                _log.debug("the image %s has failed before, and is not tried again", tag)
                raise self.daemon.failed_builds[tag]
            if self.daemon.inspect(tag):
                _log.debug("the image %s was built while we waited", tag)
                return
            try:
                self._pull_or_build(layers, tag)
            except BrokenError as error:
                self.daemon.failed_builds[tag] = error
                raise

    def _pull_or_build(self, layers: Sequence[Layer], tag: str) -> None:
        if self.registry:
            self.say("images from the cache", self.registry.name_of(tag))
            if self.registry.fetch(self.daemon, tag):
                return
        *below, layer = layers
        parent = self.build(below) if below else self._obtain_base()
        steps = layer.steps
        if parent.startswith(f"{_UNPACKED_DEBIAN}:"):
            steps = (bootstrap_step(self.distribution), *steps)
        _log.info("building the image %s on %s", tag, parent)
        guess = _SECONDS_FOR_A_LAYER if below else _SECONDS_FOR_THE_BASE
        with self._container(parent, layer.name, f"layer {layer.name}", guess) as container:
            try:
                for step in steps:
                    self._execute(step, container)
            except BrokenError as error:
                raise BrokenError(f"cannot build {layer.name}: {error}", error.log) from error
            container.commit(tag, layer.variables)
        _log.info("built the image %s", tag)

    @contextlib.contextmanager
    def _container(
        self, parent: str, name: str, work: str, guess: float, ccache: str = ""
    ) -> Iterator[BuildContainer]:
        """Yield a container whose latest line of output is shown, with the work's time to go."""
        with counting_down(work, guess) as countdown:

            def say(line: str) -> None:
                self.say(name, with_detail(str(countdown), line))

            say("")
            with contextlib.closing(BuildContainer(self.daemon, parent, say, ccache)) as container:
                yield container

    def _execute(self, step: Step, container: BuildContainer) -> None:
        match step:
            case RunScript():
                container.run_script(step)
            case UnpackConda():
                rattler = WheelPackages((step.packages.rattler,), self._platform.machine)
                archives = step.packages.download(self.children)
                container.unpack(step, archives | self._wheels(rattler, container))
            case UnpackWheels():
                container.unpack(step, self._wheels(step.packages, container))
            case CompileMpi():
                self._add_compiled(step, container)
            case _:
                assert_never(step)

    def _wheels(self, packages: WheelPackages, container: BuildContainer) -> dict[str, Path]:
        # A base of the user's own may have another Python than the distribution's.
        folder = packages.download(container.python_version(), self.children)
        return {wheel.name: wheel for wheel in folder.glob("*.whl")}

    def _add_compiled(self, step: CompileMpi, container: BuildContainer) -> None:
        """Add an MPI from its archive in our cache, so that many images share one compilation."""
        key = digest(self._base_identity(), self._platform.machine, content_of(step))
        built = paths.cache("built", f"{step.family}-{step.version}-{key}.tar")
        self.say(step.name, "waiting for its build from source")
        with cache_lock(key):
            if built.exists():
                _log.debug("reusing %s, compiled earlier as %s", step.name, built)
            else:
                self._compile(step, built)
        note_use(built)
        with built.open("rb") as files:
            container.add_archive(files, str(PurePosixPath(step.prefix).parent))
        container.packages.append(f"{step.family}={step.version}=source_{key}")

    def _compile(self, step: CompileMpi, built: Path) -> None:
        parent = self.build([*step.needs, step.tools])
        log = built.with_suffix(".log")
        log.parent.mkdir(parents=True, exist_ok=True)
        _log.info("compiling %s on %s, with its log in %s", step.name, parent, log)
        guess = _SECONDS_TO_CONFIGURE + _CORE_SECONDS_TO_COMPILE / self.host.cores
        name, work = f"{step.name} from source", f"source {step.family}"
        with (
            self._container(parent, name, work, guess, _CCACHE_VOLUME) as container,
            scratch_folder() as scratch,
        ):
            with archive.scratch_file() as inputs:
                write_inputs(step.source, inputs)
                container.add_archive(inputs, "/build")
            try:
                output = container.run_script(step.script)
            except BrokenError as error:
                log.write_text(error.log, "utf-8")
                raise _explain_compile_failure(error.log, log) from error
            log.write_text(output, "utf-8")
            container.copy_out(step.prefix, scratch / "built.tar")
            (scratch / "built.tar").replace(built)

    def _base_identity(self) -> str:
        """Return a name for the base. The user's own counts by content: they may rebuild it."""
        if self.base == self.distribution.image:
            return official_base_identity(self.distribution)
        if not self.daemon.inspect(self.base) and (refusal := self._pull_base()):
            raise BrokenError(f"cannot get the base image {self.base}: {refusal}")
        return str(self.daemon.api.inspect_image(self.base)["Id"])

    def _obtain_base(self) -> str:
        present = self.daemon.inspect(self.base)
        if present and present["Architecture"] == self._platform.debian:
            _log.debug("found the base image %s", self.base)
            return self.base
        refusal = self._pull_base()
        return self._unpack_debian() if refusal else self.base

    def _pull_base(self) -> str:
        """Pull the base image, and return the reason if that fails."""
        self.say(self.base, "pulling")
        return transfer.pull(self.daemon, self.base)

    def _unpack_debian(self) -> str:
        from matrix.images import debian  # slow to import, and seldom needed

        version = f"{self.distribution.codename}-{self._platform.debian}"
        tag = f"{_UNPACKED_DEBIAN}:{version}"
        if self.daemon.inspect(tag):
            _log.debug("found the image %s", tag)
            return tag
        _log.info("assembling the image %s from Debian's packages", tag)
        self.say("debian", "no registry answers, so the base comes from Debian's packages")
        with archive.scratch_file() as root:
            debian.write_root(self.distribution, self._platform.debian, root)
            transfer.import_root(self.daemon, root, tag, self._platform.debian)
        return tag


def _explain_compile_failure(output: str, log: Path) -> BrokenError:
    """Return an error that gives the first error line as its reason, and the lines around it."""
    lines = output.splitlines()
    found = _COMPILER_ERROR.search(output)
    at = output.count("\n", 0, found.start()) if found else len(lines) - 1
    around = "".join(f"{line}\n" for line in lines[max(at - 10, 0) : at + 15])
    reason = lines[at].strip()[:250] if lines else "it printed nothing"
    return BrokenError(reason, f"{around}[the whole log is {log}]\n")
