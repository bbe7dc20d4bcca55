"""A container in which one layer is made.

A layer is committed from a container, not built from a Dockerfile, because the builder that the
SDK reaches has no secrets: a proxy's password or a private CA would stay in the image.
"""

import base64
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from matrix.engines import archive
from matrix.engines.daemon import LABEL, RUN_LABEL, Daemon
from matrix.errors import BrokenError
from matrix.files import scratch_folder
from matrix.images import network
from matrix.paths import CONTAINERS

PACKAGES_LABEL = f"{LABEL}.packages"
_CA_PIECE = 60_000  # a variable holds at most 128 KiB
_TELLING = re.compile(r"^E: .*|^.*\berror\b.*", re.MULTILINE | re.IGNORECASE)


class Prefix(Protocol):
    """Files that are unpacked on the host, for an image or for the local engine."""

    @property
    def identity(self) -> str: ...

    @property
    def packages(self) -> list[str]: ...

    def unpack(self, folder: Path, prefix: str) -> None: ...


def layer_script(name: str) -> str:
    return (CONTAINERS / "layers" / name).read_text("utf-8")


class Workshop:
    def __init__(self, daemon: Daemon, parent: str, say: Callable[[str], None]) -> None:
        self._daemon, self._api, self._say = daemon, daemon.api, say
        labels = self._api.inspect_image(parent)["Config"].get("Labels") or {}
        self.packages: list[str] = labels.get(PACKAGES_LABEL, "").split()
        # The host's network reaches what the host reaches: a proxy on loopback, a VPN's DNS.
        needs = {"network_mode": "host", "tmpfs": {"/run/build": "mode=755"}}
        self._container, self._link = daemon.start(
            parent, ["cat"], needs, user="0", hostname="builder"
        )

    def run(self, script: str, *arguments: str) -> str:
        output = self._execute(["sh", "-ec", layer_script(script), script, *arguments])
        self.packages += map("=".join, re.findall(r"^installed (\S+) (\S+)$", output, re.MULTILINE))
        return output

    def install(self, packages: Sequence[str]) -> None:
        self.lend_certificates()
        self.run("apt.sh", *packages)

    def lend_certificates(self) -> None:
        encoded = base64.b64encode(network.ca_certificates()).decode()
        for start in range(0, len(encoded), _CA_PIECE):
            append = 'printf %s "$0" | base64 -d >> /run/build/ca.pem'
            self._execute(["sh", "-c", append, encoded[start : start + _CA_PIECE]])

    def add_files(self, files: dict[str, bytes]) -> None:
        self._api.put_archive(self._container, "/", archive.of_files(files))

    def add_prefix(self, content: Prefix, prefix: str) -> None:
        with scratch_folder() as scratch, tempfile.TemporaryFile(dir=scratch) as tar:
            content.unpack(scratch / "prefix", prefix)
            archive.write_folder(scratch / "prefix", prefix, tar)
            self._api.put_archive(self._container, "/", tar)
        self.packages += content.packages

    def commit(self, tag: str, variables: dict[str, str]) -> None:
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
        self._link.close()

    def _execute(self, command: list[str]) -> str:
        variables = network.proxy_variables() | {"DEBIAN_FRONTEND": "noninteractive"}
        execution = self._api.exec_create(self._container, command, environment=variables)
        chunks = []
        for chunk in self._api.exec_start(execution, stream=True):
            chunks.append(chunk)
            self._say(chunk.decode(errors="replace").strip().rpartition("\n")[2])
        output = b"".join(chunks).decode(errors="replace")
        if (status := self._api.exec_inspect(execution)["ExitCode"]) != 0:
            telling = _TELLING.search(output)
            raise BrokenError(telling[0] if telling else f"a step gave status {status}", output)
        return output
