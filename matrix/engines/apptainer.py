"""Runs cells in our images with no daemon and no root, as clusters allow."""

import os
import re
import socket
import subprocess
from pathlib import Path

from matrix.core import cgroup, paths
from matrix.core.errors import BrokenError
from matrix.core.model.host import Ability, SessionSpec
from matrix.core.protocol.container import START, TOOLS, WORK
from matrix.engines.engine import Engine
from matrix.engines.local import LocalEngine, LocalSession

# How Apptainer tells that it got no user namespace, or one with no rights in it.
_NO_NAMESPACE = re.compile(
    r"Failed to create user namespace|Could not write info to setgroups"
    r"|mount namespace requires privileges"
)
NO_NETWORK = ("--net", "--network=none")
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def explained(error: BrokenError) -> BrokenError:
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


def file_of(image: str) -> Path:
    return paths.cache("apptainer", image.partition("/")[2].replace(":", "-") + ".sif")


def search_path(program: str) -> str:
    """conda-forge's Apptainer has its helpers, such as mksquashfs, beside it."""
    return f"{Path(program).parent}:{os.environ['PATH']}"


def confinement() -> list[str]:
    """Return the flags of `apptainer exec` that keep a cell from the user's files and processes."""
    # An MPI may name its shared memory by process number, so /dev/shm must be private too.
    flags = ["--cleanenv", "--contain", "--pid", "--ipc", "--no-privs"]
    # A user who may not use FUSE cannot mount the image, but can unpack it.
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        flags.append("--unsquash")
    return [*flags, "--no-mount", "home,cwd,tmp,bind-paths,hostfs"]


class ApptainerEngine(LocalEngine):
    """This engine starts the runner with `apptainer exec`, in an image that is one file."""

    name = "apptainer"
    abilities = frozenset({Ability.IMAGES, Ability.OWN_INSTALL})

    def __init__(self) -> None:
        super().__init__()
        self.program = "apptainer"
        self.network_flags: tuple[str, ...] = NO_NETWORK  # none, where the site forbids these
        self.helpers: list[Engine] = []  # a Docker daemon that builds images for us

    def session_for(self, spec: SessionSpec) -> LocalSession:
        """The user's own install has no image, and runs as it is."""
        if not spec.image:
            return LocalSession(spec)
        return ApptainerSession(spec, self.program, self.network_flags)

    def close(self) -> None:
        super().close()
        for helper in self.helpers:
            helper.close()


class ApptainerSession(LocalSession):
    """This session is a local one whose runner sees only the image and its own folder."""

    def __init__(self, spec: SessionSpec, program: str, network_flags: tuple[str, ...]) -> None:
        super().__init__(spec)
        (self.folder / "tmp").mkdir()
        self._enter = [program, "--silent", "--nocolor", "exec", *confinement(), *network_flags]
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
        self.environment = {"PATH": search_path(program), "APPTAINER_TMPDIR": str(self.folder)}

    def serve_command(self, cluster: str) -> list[str | Path]:
        return [
            *self._enter,
            "--pwd",
            WORK,
            file_of(self.spec.image),
            *START,
            "serve",
            WORK,
            cluster,
        ]

    def exchange(self, line: bytes) -> bytes:
        try:
            return super().exchange(line)
        except BrokenError as error:
            raise explained(error) from None

    def shell(self, folder: str, variables: dict[str, str], path: list[str]) -> int:
        command: list[str | Path] = [*self._enter, "--pwd", folder, file_of(self.spec.image), "env"]
        command += [f"{name}={value}" for name, value in variables.items()]
        command += ["sh", "-c", 'PATH="$0:$PATH" exec bash --norc', ":".join([TOOLS, *path])]
        return subprocess.run(command, env=self.environment).returncode
