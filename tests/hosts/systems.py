"""Debian systems with other container engines than ours, each run in a privileged container."""

import contextlib
import os
import subprocess
import uuid
from dataclasses import dataclass

from matrix.core.model.digest import digest
from matrix.images import network
from tests.command import ROOT
from tests.real.services import docker

KEPT = ROOT / ".tools/hosts"
_DOCKER = ("docker.io", "docker-cli", "ca-certificates")
_PODMAN = ("podman", "crun", "aardvark-dns", "nftables", "catatonit", "passt", "uidmap")
_TO_BOOT = ("linux-image-cloud-amd64", "systemd-sysv", "dbus-user-session", "apparmor", "udev")
# `--privileged` fails on a machine that itself lacks SYS_RESOURCE, which no engine needs here.
_PRIVILEGES = (
    "--cap-add=ALL",
    "--cap-drop=SYS_RESOURCE",
    *(f"--security-opt={each}=unconfined" for each in ("seccomp", "apparmor", "systempaths")),
)


@dataclass(frozen=True)
class System:
    suite: str
    packages: tuple

    def archive(self):
        """Return the root file system, which is assembled once and then kept."""
        path = KEPT / f"{self.suite}-{digest(self.packages)}.tar"
        if not path.exists():
            KEPT.mkdir(parents=True, exist_ok=True)
            part = KEPT / f"part-{uuid.uuid4().hex}.tar"
            options = ["--variant=apt", f"--include={','.join(self.packages)}"]
            options += ["--dpkgopt=force-unsafe-io", "--dpkgopt=path-exclude=/usr/share/doc/*"]
            # A mirror may be a snapshot, and unstable's index is valid for only a week.
            options += ['--aptopt=Acquire::Check-Valid-Until "false"']
            options += ["--customize-hook=chroot $1 useradd --create-home --uid 1000 user"]
            made = subprocess.run(["mmdebstrap", *options, self.suite, part], capture_output=True)
            if made.returncode:
                part.unlink(missing_ok=True)
                raise RuntimeError(made.stderr.decode()[-3000:])
            part.rename(path)
        return path


UNSTABLE = System("sid", (*_DOCKER, "mount", "passwd"))
DEBIAN_13 = System("trixie", (*_DOCKER, *_PODMAN, *_TO_BOOT, "pipx", "make"))


@contextlib.contextmanager
def started(system, command, folder, *options):
    """Run the command as the system's init. The folder has the same path inside."""
    name = f"mpi-matrix-test-host-{uuid.uuid4().hex[:8]}"
    docker("import", system.archive(), name)
    # Overlay file systems do not stack, so the engines keep their images on volumes.
    mounts = ["/var/lib/docker", "/var/lib/containerd", "/var/lib/containers", f"{folder}:{folder}"]
    if bundle := network.ca_bundle():
        mounts.append(f"{os.path.realpath(bundle)}:/etc/ssl/certs/ca-certificates.crt:ro")
    options = [*options, *(f"--volume={mount}" for mount in mounts)]
    try:
        docker("run", "-d", "--init", *_PRIVILEGES, "--name", name, *options, name, *command)
        yield name
    finally:
        docker("rm", "--force", "--volumes", name, check=False)
        docker("rmi", name, check=False)
