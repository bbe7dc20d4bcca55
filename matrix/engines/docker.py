"""Runs cells in containers: non-root, no capability, no route out, no folder of the host."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from typing import Any

from matrix.core.adapters import adapter_for
from matrix.core.errors import BrokenError, HostLacksError, known_name
from matrix.core.model.host import GUESTS_VARIABLE, Ability, Host, SessionSpec
from matrix.core.model.image import ImageRequest, Installation
from matrix.core.protocol.cluster import BACKEND_NAMES, HEAD, START, TOOLS, WORK, ContainerSpec
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.staging import BundleReply
from matrix.core.text import last_line, with_last_line
from matrix.engines.engine import (
    Engine,
    ImageInstaller,
    Session,
    architecture_of,
    tools,
)
from matrix.images.builder import PACKAGES_LABEL, ImageBuilder, Say
from matrix.images.daemon import STDOUT, Daemon, daemon_faults, frames, hang_up, send
from matrix.images.folder import ImageFolder
from matrix.images.transfer import Registry, log_in
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION, Distribution, distribution_of

_REFUSED = re.compile(r"not permitted|not allowed|denied|sysctl", re.IGNORECASE)
# Podman hands an added capability even to an ordinary user, where Docker only allows it.
_WITHOUT_PRIVILEGE = ("setpriv", "--no-new-privs", "--inh-caps=-all", "--ambient-caps=-all")


class DockerEngine(Engine):
    """Speaks to anything that has Docker's API, such as Podman."""

    name = "docker"
    abilities = frozenset({Ability.IMAGES, Ability.CONTAINER_SPEC})

    def __init__(self) -> None:
        super().__init__()
        if guests := os.environ.get(GUESTS_VARIABLE, ""):
            guests = known_name(f"value of {GUESTS_VARIABLE}", guests, BACKEND_NAMES)
        self.daemon = Daemon()
        info = self.daemon.info
        machine = architecture_of(info["Architecture"])
        self.host = Host(
            engine=self.name,
            abilities=self.abilities,
            platform=self.daemon.emulated_platform or f"{info['OSType']}/{machine}",
            kernel=info["KernelVersion"],
            cores=info["NCPU"],
            memory=info["MemTotal"],
            identity=f"{info['Name']} {info['ServerVersion']}",
            emulated=self.daemon.emulated_platform not in (None, f"linux/{machine}"),
            guests=guests,
        )
        self.daemon.remove_abandoned()

    def open(self, spec: SessionSpec) -> Session:
        session = DockerSession(self.daemon)
        try:
            with daemon_faults("starting a container"):
                session.start(spec)
        except BaseException as error:
            session.close()
            if spec.container.as_root and _REFUSED.search(str(error)):
                raise HostLacksError(f"this host refuses the cell's privileges: {error}") from error
            raise
        return session

    def close(self) -> None:
        super().close()
        self.daemon.close()


class DockerSession(Session):
    """A container for each node, and a network between them."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._containers: list[str] = []
        self._links: list[Any] = []
        self._network = ""

    def start(self, spec: SessionSpec) -> None:
        # One node needs a network too, since some launchers look up the node's own name.
        if not spec.container.no_network:
            self._network = self._daemon.create_network()
        self._start_node(spec, HEAD, [*START, "serve", WORK, json.dumps(spec.cluster)])
        for peer in spec.container.peers:
            self._start_node(spec, peer, [*START, "agent"])
        self._frames = frames(self._links[0])

    def _start_node(self, spec: SessionSpec, name: str, command: list[str]) -> None:
        wanted = spec.container
        tmpfs = dict.fromkeys(wanted.tmpfs, "mode=755")
        tmpfs["/tmp"] = tmpfs["/var/tmp"] = f"exec,mode=1777,size={wanted.memory}"
        # With this option, the snap's AppArmor profile lets no program start.
        confinement = [] if self._daemon.is_snap else ["no-new-privileges"]
        needs = wanted.sdk_arguments() | {
            "cap_drop": ["ALL"],
            "security_opt": [*confinement, *wanted.security],
            "read_only": True,
            "tmpfs": tmpfs,
            "network_mode": self._network or "none",
            # A look-up of an unknown name stays inside and gets no answer, so it must give up soon.
            "dns": ["127.0.0.1"],
            "dns_opt": ["timeout:1", "attempts:1"],
        }
        options: dict[str, Any] = {"user": wanted.user, "hostname": name}
        if name == HEAD:
            options["files"] = {TOOLS: {path: file.content for path, file in tools().items()}}
            options["volumes"] = [TOOLS, WORK, *(v for v in wanted.volumes if v not in tmpfs)]
        else:
            needs["volumes_from"] = self._containers[:1]
        if self._network:
            options["networking_config"] = self._daemon.networking(self._network, name)
        command = [*_WITHOUT_PRIVILEGE, *command]
        container, link = self._daemon.start(spec.image, command, needs, **options)
        self._containers.append(container)
        self._links.append(link)

    def exchange(self, line: bytes) -> bytes:
        reply, said = bytearray(), bytearray()
        with contextlib.suppress(OSError, ValueError):
            send(self._links[0], line)
            for stream, data in self._frames:
                if stream == STDOUT:
                    reply += data
                else:
                    said += data
                if reply.endswith(b"\n"):
                    return bytes(reply)
        text = said.decode(errors="replace")
        with daemon_faults("running the cell"):
            self._daemon.api.ping()
        raise BrokenError(with_last_line("the container was stopped under the cell", text), text)

    def shell(self, folder: str) -> int:
        if not shutil.which("docker"):
            raise BrokenError("`shell` needs the `docker` command, which is not on PATH")
        command = ["docker", "exec", "-it" if sys.stdin.isatty() else "-i", self._containers[0]]
        command += [*_WITHOUT_PRIVILEGE, *START, "shell", "open", folder]
        return subprocess.run(command).returncode

    def close(self) -> None:
        # The head goes last: its removal takes the volumes that the others use.
        for container in reversed(self._containers):
            self._daemon.remove(container)
        for link in self._links:
            hang_up(link)
        if self._network:
            self._daemon.remove_network(self._network)


class DockerInstaller(ImageInstaller):
    engine: DockerEngine

    def __init__(
        self,
        engine: DockerEngine,
        say: Say,
        base: str | None = None,
        registry: Registry | None = None,
        folder: ImageFolder | None = None,
    ) -> None:
        super().__init__(engine, say, base, registry)
        self._folder = folder
        log_in(engine.daemon, self._registry)

    def builder(self, distribution: Distribution = DEFAULT_DISTRIBUTION) -> ImageBuilder:
        engine, base = self.engine, self.base_for(distribution)
        return ImageBuilder(
            engine.daemon,
            engine.host,
            engine.children,
            distribution,
            base,
            self._say,
            self._registry,
        )

    def install(self, request: ImageRequest) -> Installation:
        builder = self.builder(distribution_of(request.build))
        design = self.design(request)
        if self._folder:
            with daemon_faults("naming an image"):
                tags = [builder.tag_of(design.layers[: n + 1]) for n in range(len(design.layers))]
            self._folder.provide(builder.daemon, tags)
        tag = builder.build(design.layers)
        image = builder.daemon.inspect(tag)
        if image is None:
            raise BrokenError(f"the image {tag} was removed")
        return Installation(
            key=image["Id"],
            prefix=design.prefix,
            toolchain=design.toolchain,
            packages=tuple(image["Config"]["Labels"][PACKAGES_LABEL].split()),
            image=tag,
            image_id=image["Id"],
            variables=design.variables,
        )


def ask_bundle(daemon: Daemon, image: str, words: list[str], spec: ContainerSpec) -> BundleReply:
    output = run_bundle(daemon, image, words, spec)
    try:
        return adapter_for(BundleReply).validate_python(json.loads(last_line(output)))
    except ValueError:
        failure = with_last_line("the image ended with no verdict", output)
        return BundleReply(Diagnosis(Cause.SETUP, failure), output)


def run_bundle(daemon: Daemon, image: str, arguments: list[str], spec: ContainerSpec) -> str:
    """Run a bundle with only its declared needs, as its reader would, and return its output.

    The spec's limits hold, since it is still somebody else's code. It ends with the driver.
    """
    with daemon_faults("running the bundle"), contextlib.ExitStack() as cleanup:
        network = ""
        if spec.peers:
            network = daemon.create_network()
            cleanup.callback(daemon.remove_network, network)

        def start(words: list[str], host: str, volumes_from: list[str]) -> tuple[str, Any]:
            needs = spec.sdk_arguments()
            needs |= {"network_mode": network or "none", "volumes_from": volumes_from}
            named = {"networking_config": daemon.networking(network, host)} if network else {}
            command = [*START, "bundle", "attached", *words]
            container, link = daemon.start(image, command, needs, hostname=host, **named)
            cleanup.callback(hang_up, link)
            cleanup.callback(daemon.remove, container)
            return container, link

        head, link = start(arguments, HEAD, [])
        for peer in spec.peers:
            start(["node"], peer, [head])
        return b"".join(data for _, data in frames(link)).decode(errors="replace")
