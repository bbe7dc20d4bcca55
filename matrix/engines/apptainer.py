"""Runs cells in our images with no daemon and no root, as clusters allow."""

import json
import logging
import os
import re
import shutil
import socket
import subprocess
import threading
from functools import cached_property
from pathlib import Path

from matrix.core import cgroup, paths
from matrix.core.errors import BrokenError, HostLacksError
from matrix.core.model.digest import digest
from matrix.core.model.host import Ability, SessionSpec
from matrix.core.model.image import ImageRequest, Installation
from matrix.core.paths import cache_lock, scratch_folder
from matrix.core.protocol.cluster import START, TOOLS, WORK
from matrix.core.text import with_last_line
from matrix.engines.docker import DockerEngine, DockerInstaller
from matrix.engines.engine import ImageInstaller
from matrix.engines.local import (
    LocalEngine,
    LocalInstaller,
    LocalSession,
    require_case_sensitive_cache,
)
from matrix.images import transfer
from matrix.images.builder import PACKAGES_LABEL
from matrix.images.daemon import UnreachableDaemonError
from matrix.images.housekeeping import note_use
from matrix.images.layers import official_base_identity, tag_for
from matrix.images.planner import ImageDesign
from matrix.platforms.distribution import Distribution, distribution_of
from matrix.platforms.families import FAMILIES

# How Apptainer tells that it got no user namespace, or one with no rights in it.
_NO_NAMESPACE = re.compile(
    r"Failed to create user namespace|Could not write info to setgroups"
    r"|mount namespace requires privileges"
)
_NO_NETWORK = ("--net", "--network=none")
# As a variable, which a release before 1.4 ignores, where it would refuse the flag.
_PACK_QUICKLY = "APPTAINER_MKSQUASHFS_ARGS=-comp gzip -Xcompression-level 1"
_log = logging.getLogger(__name__)
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def explain_failure(error: BrokenError) -> BrokenError:
    """Return a failure of Apptainer's with its cause and remedy, where we know them."""
    if not _NO_NAMESPACE.search(error.log):
        return error
    if _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1":
        return BrokenError(
            "AppArmor denies Apptainer a user namespace; install Apptainer's own .deb, which has"
            f" a profile, or run `sudo sysctl kernel.{_APPARMOR_SWITCH.name}=0`",
            error.log,
        )
    return BrokenError(
        "this machine denies Apptainer a user namespace; ask its administrator to allow them"
        " (user.max_user_namespaces) or to install apptainer-suid, or use --engine local",
        error.log,
    )


def _image_file(image: str) -> Path:
    return paths.cache("apptainer", image.partition("/")[2].replace(":", "-") + ".sif")


def _search_path(program: str) -> str:
    """Return a PATH with the program's folder, where conda-forge's has mksquashfs and the like."""
    return f"{Path(program).parent}:{os.environ['PATH']}"


def _confinement() -> list[str]:
    """Return the flags of `apptainer exec` that keep a cell from the user's files and processes."""
    # An MPI may name its shared memory by process number, so /dev/shm must be private too.
    flags = ["--cleanenv", "--contain", "--pid", "--ipc", "--no-privs"]
    # A user who may not use FUSE cannot mount the image, but can unpack it.
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        flags.append("--unsquash")
    return [*flags, "--no-mount", "home,cwd,tmp,bind-paths,hostfs"]


class ApptainerEngine(LocalEngine):
    name = "apptainer"
    abilities = frozenset({Ability.IMAGES, Ability.OWN_INSTALL})
    # The installer changes these, as it finds out about the machine.
    program = "apptainer"
    network_flags: tuple[str, ...] = _NO_NETWORK  # none, where the site forbids these

    def session_for(self, spec: SessionSpec) -> LocalSession:
        if not spec.image:  # the user's own install runs as it is
            return LocalSession(spec)
        return ApptainerSession(spec, self.program, self.network_flags)


class ApptainerSession(LocalSession):
    """A local session whose runner sees only the image and its own folder."""

    def __init__(self, spec: SessionSpec, program: str, network_flags: tuple[str, ...]) -> None:
        super().__init__(spec)
        (self.folder / "tmp").mkdir()
        self._enter = [program, "--silent", "--nocolor", "exec", *_confinement(), *network_flags]
        for name, place in {"tools": TOOLS, "work": WORK, "tmp": "/tmp"}.items():
            self._enter += ["--bind", f"{self.folder / name}:{place}"]
        self._enter += ["--bind", f"{self.folder}/tmp:/var/tmp"]
        hosts = Path("/etc/hosts")
        if network_flags:  # launchers look up the host's name, whose usual address is gone
            hosts = self.folder / "hosts"
            hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n", "utf-8")
        self._enter += ["--bind", f"{hosts}:/etc/hosts", "--home", f"{self.folder}/tmp:/tmp"]
        # Only there can the runner see that a batch job's memory limit killed a rank.
        if cgroup.ROOT.is_dir():
            self._enter += ["--bind", f"{cgroup.ROOT}:{cgroup.ROOT}:ro"]
        # APPTAINER_BIND and its kin would change the cell unseen.
        self.environment = {"PATH": _search_path(program), "APPTAINER_TMPDIR": str(self.folder)}

    def serve_command(self, cluster: str) -> list[str | Path]:
        return [*self._enter_at(WORK), *START, "serve", WORK, cluster]

    def exchange(self, line: bytes) -> bytes:
        try:
            return super().exchange(line)
        except BrokenError as error:
            raise explain_failure(error) from None

    def shell(self, folder: str) -> int:
        command = [*self._enter_at(folder), *START, "shell", "open", folder]
        return subprocess.run(command, env=self.environment).returncode

    def _enter_at(self, folder: str) -> list[str | Path]:
        return [*self._enter, "--pwd", folder, _image_file(self.spec.image)]


class ApptainerInstaller(ImageInstaller):
    """Converts our images, which a Docker daemon or a registry supplies."""

    engine: ApptainerEngine
    _network_lock = threading.Lock()
    _has_tried_the_network = False

    def install(self, request: ImageRequest) -> Installation:
        folders = LocalInstaller(self.engine, self._say)
        if request.build.is_own_install:
            return folders.install(request)
        self.engine.program = shutil.which("apptainer") or folders.program("apptainer")
        design = self.design(request)
        tag = self._tag_of(request, design)
        file = _image_file(tag)
        with cache_lock(digest("apptainer", tag)):
            if file.exists():
                _log.debug("found the image %s as %s", tag, file)
            else:
                _log.info("converting the image %s to %s", tag, file)
                self._convert(design, distribution_of(request.build), tag, file)
        note_use(file)
        about = json.loads(self._run("inspect", "--json", "--labels", file))
        packages = tuple(about["data"]["attributes"]["labels"][PACKAGES_LABEL].split())
        key = digest(tag, file.stat().st_mtime_ns)
        variables = design.variables
        if self._can_go_without_a_network(file):
            variables = variables | FAMILIES[request.build.family].on_loopback(request.build)
        return Installation(key, design.prefix, design.toolchain, packages, tag, "", variables)

    def _can_go_without_a_network(self, image: Path) -> bool:
        """Find out once whether the site allows a network namespace, and tell the engine."""
        with self._network_lock:
            if not self._has_tried_the_network:
                self._has_tried_the_network = True
                # If it starts in neither way, each cell will say why.
                if not self._starts(image, *_NO_NETWORK) and self._starts(image):
                    _log.warning("this site denies a network namespace, so cells have its network")
                    self.engine.network_flags = ()
        return bool(self.engine.network_flags)

    def _starts(self, image: Path, *flags: str) -> bool:
        try:
            self._run("exec", *_confinement(), *flags, "--pwd=/", image, "true")
        except BrokenError:
            return False
        return True

    @cached_property
    def _docker(self) -> DockerInstaller | None:
        try:
            engine = DockerEngine()
        except UnreachableDaemonError:
            return None
        self.engine.owned.append(engine)
        return DockerInstaller(engine, self._say, self._base, self._registry)

    def _tag_of(self, request: ImageRequest, design: ImageDesign) -> str:
        distribution = distribution_of(request.build)
        if self.base_for(distribution) == distribution.image and not request.build.is_from_source:
            base = official_base_identity(distribution)
            return tag_for(design.layers, base, self.resolver.platform)
        if not self._docker:
            raise HostLacksError("a source build, or a base of your own, needs a Docker daemon")
        return self._docker.builder(distribution).tag_of(design.layers)

    def _convert(
        self, design: ImageDesign, distribution: Distribution, tag: str, file: Path
    ) -> None:
        require_case_sensitive_cache()  # Apptainer unpacks the image there
        with scratch_folder() as scratch:
            if self._docker:
                builder = self._docker.builder(distribution)
                builder.build(design.layers)
                transfer.save(builder.daemon, tag, scratch / "image.tar")
                origin = f"docker-archive:{scratch}/image.tar"
            elif self._registry:
                origin = f"docker://{self._registry.name_of(tag)}"
            else:
                raise BrokenError(
                    "Apptainer runs images but does not build ours: fill a registry from a machine"
                    " with Docker (--image-cache REPOSITORY --push-images), and name it here"
                )
            self._say(f"{design.layers[-1].name} for Apptainer", "")
            self._run("build", "--disable-cache", "--tmpdir", scratch, scratch / "image", origin)
            file.parent.mkdir(parents=True, exist_ok=True)
            os.replace(scratch / "image", file)

    def _run(self, *words: str | Path) -> str:
        program = self.engine.program
        command = ["env", f"PATH={_search_path(program)}", _PACK_QUICKLY, program, "--nocolor"]
        status, out, errors = self.engine.children.run([*command, *words])
        if status:
            message = with_last_line(f"apptainer {words[0]} failed", errors)
            raise explain_failure(BrokenError(message, errors))
        return out
