"""Runs the container in which one layer is made.

A layer is committed from a container, not built from a Dockerfile, because the builder that the
SDK reaches has no secrets: a proxy's password or a private CA would stay in the image.
"""

import logging
import re
import shlex
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO

from docker.types import Mount

from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.files import scratch_folder
from matrix.engines import archive
from matrix.engines.connection import frames, hang_up, send
from matrix.engines.daemon import LABEL, RUN_LABEL, Daemon
from matrix.images import network
from matrix.images.layers import RunScript, UnpackConda, UnpackWheels

PACKAGES_LABEL = f"{LABEL}.packages"
_APT_OPTIONS = "-o Acquire::Retries=3 -o Acquire::Languages=none -o APT::Update::Error-Mode=any"
_UNPACKING = "mpi-matrix-unpacking"  # not in /run/build, which takes memory
_ERROR_LINE = re.compile(r"^E: .*|^.*\berror\b.*", re.MULTILINE | re.IGNORECASE)
_UNAVAILABLE = re.compile(r"^unavailable (.+)", re.MULTILINE)  # a script's reason for a skip
_log = logging.getLogger(__name__)


class BuildContainer:
    """A build container starts from the layer below, is changed by steps, and is then committed."""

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
        with scratch_folder() as scratch, tempfile.TemporaryFile(dir=scratch) as tar:
            with tarfile.open(fileobj=tar, mode="w", dereference=True) as inputs:
                for name, content in step.files.items():
                    archive.add_file(inputs, f"{_UNPACKING}/{name}", content)
                for name, file in downloads.items():
                    inputs.add(file, f"{_UNPACKING}/{name}", filter=archive.impersonal)
            tar.seek(0)
            self.add_archive(tar, "/")
        self.run_script(replace(step.script, arguments=(f"/{_UNPACKING}", step.prefix)))
        self._execute(["rm", "-r", f"/{_UNPACKING}"])
        self.packages += step.packages.names

    def commit(self, tag: str, variables: Mapping[str, str]) -> None:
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
