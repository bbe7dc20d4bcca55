"""Runs cells as the user's own processes, from folders in our cache. It isolates nothing."""

import contextlib
import json
import logging
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from matrix.core import cgroup, paths
from matrix.core.children import Children, reap
from matrix.core.errors import BrokenError, HostLacksError
from matrix.core.files import remove_tree
from matrix.core.model.build import Conda, Debian, FromSource, OwnInstall, Wheels
from matrix.core.model.digest import digest
from matrix.core.model.host import Ability, Host, SessionSpec
from matrix.core.model.image import ImageRequest, Installation, Toolchain
from matrix.core.model.reproducer import Libraries
from matrix.core.paths import cache_lock, scratch_folder
from matrix.core.protocol.archive import write_files
from matrix.core.protocol.cluster import START_SCRIPT
from matrix.core.text import with_last_line
from matrix.engines.engine import Engine, Installer, Session, architecture_of, tools
from matrix.images.conda import CondaPackages
from matrix.images.housekeeping import note_use
from matrix.images.layers import (
    Packages,
    content_of,
    link_steps,
    prefix_steps,
    wheel_data_step,
    wheel_steps,
)
from matrix.images.resolver import (
    libraries_for,
    search_variables,
    with_conda_folder,
)
from matrix.images.wheel_commands import write_commands
from matrix.images.wheel_unpacker import unpack_wheels
from matrix.images.wheels import WheelPackages
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION
from matrix.platforms.families import FAMILIES

_PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
_log = logging.getLogger(__name__)


class LocalEngine(Engine):
    name = "local"
    abilities = frozenset({Ability.OWN_INSTALL})

    def __init__(self) -> None:
        super().__init__()
        if platform.system() != "Linux":
            raise BrokenError(
                f"the {self.name} engine needs Linux, so this machine needs a Docker daemon:"
                " install and start Docker Desktop, Colima or OrbStack"
            )
        installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        self.host = Host(
            engine=self.name,
            abilities=self.abilities,
            platform=f"linux/{architecture_of(platform.machine())}",
            kernel=platform.release(),
            cores=len(os.sched_getaffinity(0)),
            memory=min([installed, *cgroup.memory_limits()]),
            identity=platform.node(),
        )
        self.owned: list[Session | Engine] = []  # what is closed with it

    def open(self, spec: SessionSpec) -> Session:
        session = self.session_for(spec)
        session.start(self.children)
        self.owned.append(session)
        return session

    def session_for(self, spec: SessionSpec) -> "LocalSession":
        return LocalSession(spec)

    def close(self) -> None:
        super().close()
        for each in self.owned:
            each.close()


class LocalSession(Session):
    def __init__(self, spec: SessionSpec) -> None:
        self.spec = spec
        # Short, because MPI puts Unix sockets below it and their paths have 107 bytes.
        # Ranks on other nodes see only a shared file system, which the current folder must be on.
        place = os.getcwd() if spec.remote_ranks else None
        self.folder = Path(tempfile.mkdtemp(prefix="mpi-matrix-", dir=place))
        self._tools, self._work = self.folder / "tools", self.folder / "work"
        self._work.mkdir()
        write_files(tools(), self._tools)
        # Variables of some other MPI, or of a batch system, would change the cell unseen.
        plain = {"PATH": "/usr/bin:/bin", "HOME": str(self._work), "LANG": "C.UTF-8"}
        self.environment = dict(os.environ if spec.user_environment else plain)
        self.environment["MPI_MATRIX_PYTHON"] = sys.executable
        if not spec.remote_ranks:
            self.environment["TMPDIR"] = str(self._work)

    def serve_command(self, cluster: str) -> list[str | Path]:
        start = self._tools / START_SCRIPT
        return [sys.executable, "-I", "-S", start, "serve", self._work, cluster, self.folder]

    def start(self, children: Children) -> None:
        pipe = subprocess.PIPE
        command = self.serve_command(json.dumps(self.spec.cluster))
        try:
            self._runner = children.start(
                command, env=self.environment, stdin=pipe, stdout=pipe, stderr=pipe
            )
        except (BrokenError, OSError):
            remove_tree(self.folder)
            raise

    def exchange(self, line: bytes) -> bytes:
        runner = self._runner
        assert runner.stdin and runner.stdout and runner.stderr
        with contextlib.suppress(BrokenPipeError):
            runner.stdin.write(line)
            runner.stdin.flush()
        if reply := runner.stdout.readline():
            return reply
        said = runner.stderr.read().decode(errors="replace")
        raise BrokenError(with_last_line("the runner ended under the cell", said), said)

    def shell(self, folder: str) -> int:
        environment = self.environment | {"TERM": os.environ.get("TERM", "dumb")}
        command = [sys.executable, "-I", "-S", str(self._tools / START_SCRIPT)]
        return subprocess.run([*command, "shell", "open", folder], env=environment).returncode

    def close(self) -> None:
        self._runner.terminate()
        reap(self._runner)
        with contextlib.suppress(OSError):
            remove_tree(self.folder)


class LocalInstaller(Installer):
    """Unpacks packages on this machine. It needs no root and no compiler."""

    glibc = platform.libc_ver()[1]

    def install(self, request: ImageRequest) -> Installation:
        build, origin = request.build, request.build.origin
        installed: list[str] = []
        if request.apt:
            raise HostLacksError(f"Debian's {', '.join(request.apt)} can be had in images only")
        match origin:
            case Debian() | FromSource():
                raise HostLacksError("Debian's builds and source builds need containers")
            case OwnInstall():  # its compilers and libraries are the user's own too
                conda = self.resolver.conda_environment(replace(request, libraries=Libraries()))
                prefix = os.path.realpath(origin.prefix)
                toolchain = Toolchain(cc="", cxx="", fc="")
                state = _state_of(Path(prefix))
            case Conda() | Wheels():
                if libraries_for(request).debian:
                    raise HostLacksError("Debian's libraries need containers")
                conda = self.resolver.conda_environment(request)
                packages = conda if conda and conda.mpis else self.resolver.mpi(build, origin)
                prefix = self._folder(build.id, packages)
                installed += packages.names
                toolchain = self._toolchain(request, installed)
                state = ""
        conda_prefix = prefix
        if conda and not conda.mpis:
            conda_prefix = self._folder("conda-packages", conda)
            installed += conda.names
            toolchain = with_conda_folder(toolchain, conda_prefix, prefix)
        if request.needs_python:
            python, wheels = self._python(request, conda, conda_prefix)
            folder = self._folder("mpi4py", wheels)
            installed += wheels.names
            toolchain = replace(toolchain, python=python, python_packages=folder)
            if request.pip:
                toolchain = replace(toolchain, path=(f"{folder}/bin", *toolchain.path))
        variables = FAMILIES[build.family].variables(build, prefix, toolchain)
        if conda:
            for name, folders in search_variables(conda_prefix).items():
                own = os.environ.get(name) if build.is_own_install else None
                variables[name] = f"{folders}:{own}" if own else folders
        key = digest(prefix, vars(toolchain), state)
        return Installation(key, prefix, toolchain, tuple(installed), variables=variables)

    def program(self, name: str, package: str = "") -> str:
        """Return the path of a program of conda-forge's. Its package has its name by default."""
        package = package or name
        return f"{self._folder(package, self.resolver.conda.resolve((package,)))}/bin/{name}"

    def _python(
        self, request: ImageRequest, conda: CondaPackages | None, conda_prefix: str
    ) -> tuple[str, WheelPackages]:
        """Return the cell's one Python, and all the wheels that go with it."""
        if conda and conda.python:
            wheels = self.resolver.wheels_beside_conda(request, conda)
            return f"{conda_prefix}/bin/python", wheels
        wheels = self.resolver.python_packages(_PYTHON_VERSION)
        if added := self.resolver.added_wheels(request, _PYTHON_VERSION):
            wheels = replace(added, requirements=wheels.requirements + added.requirements)
        return sys.executable, wheels

    def _toolchain(self, request: ImageRequest, installed: list[str]) -> Toolchain:
        """Install the compilers, and add their packages to `installed`."""
        resolver, version = self.resolver, DEFAULT_DISTRIBUTION.gcc
        specs = resolver.platform.compiler_specs(version, "gcc", "gxx", "gfortran")
        compilers = resolver.conda.resolve(specs)
        usual = fortran = self._folder(f"gcc-{version}", compilers)
        installed += compilers.names
        if special := resolver.special_fortran(request):
            fortran = self._folder(f"gfortran-{request.build.gfortran}", special)
            installed += special.names
        return Toolchain(
            cc=resolver.platform.compiler(usual, "gcc"),
            cxx=resolver.platform.compiler(usual, "g++"),
            fc=resolver.platform.compiler(fortran, "gfortran"),
            stack_tool=self.program("eu-stack", "elfutils"),
        )

    def _folder(self, name: str, packages: Packages) -> str:
        """Return the folder that holds the packages, after unpacking them if need be."""
        if isinstance(packages, WheelPackages):
            identity = digest(content_of(wheel_steps(packages, "")), _PYTHON_VERSION, length=8)
        else:
            identity = digest(content_of(prefix_steps(packages, "")), "", length=8)
        folder = paths.cache("prefixes", f"{name}-{identity}")
        if any(character.isspace() for character in str(folder)):
            raise BrokenError(
                f"MPI's wrappers cannot work from {paths.cache()}, which has a space in it;"
                " set MPI_MATRIX_CACHE to another folder"
            )
        finished = folder / ".finished"
        with cache_lock(folder.name):
            if finished.exists():
                _log.debug("found %s in %s", name, folder)
            else:
                _log.info("installing %s in %s", name, folder)
                self._say(name, "")
                self._unpack(packages, folder)
                finished.touch()
        note_use(folder)
        return str(folder)

    def _unpack(self, packages: Packages, folder: Path) -> None:
        children = self.engine.children
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        steps = link_steps(packages, str(folder))
        if isinstance(packages, WheelPackages):
            unpack_wheels(packages.download(_PYTHON_VERSION, children), folder)
            steps.append(wheel_data_step(str(folder)))
            write_commands(folder)
        else:
            require_case_sensitive_cache()
            packages.unpack_here(folder, children)
        for step in steps:
            status, _, errors = children.run(step.command)
            if status:
                raise BrokenError(with_last_line(f"cannot complete {folder}", errors), errors)


def _state_of(prefix: Path) -> str:
    """Return a digest that changes when the user installs again."""
    files = [prefix / "bin/mpicc", prefix / "bin/mpiexec", *sorted(prefix.glob("lib*/libmpi*"))]
    return digest([(str(file), file.stat().st_mtime_ns) for file in files if file.exists()])


def require_case_sensitive_cache() -> None:
    with scratch_folder() as folder:
        (folder / "a").touch()
        ignores_case = (folder / "A").exists()
    if ignores_case:
        raise HostLacksError(
            f"the disk of {paths.cache()} ignores case, and Linux packages have files such as"
            " mpicc and mpiCC; set MPI_MATRIX_CACHE to a folder on another disk, or use Docker"
        )
