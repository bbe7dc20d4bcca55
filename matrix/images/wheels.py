"""Resolves Python requirements with uv, and downloads their wheels with pip.

uv can resolve for another Python and platform than the host's, but it hands out no wheel files,
and those are what an image is built from. Both follow the user's pip settings.
"""

import ast
import hashlib
import logging
import os
import re
import sys
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from matrix.core import paths
from matrix.core.children import Children
from matrix.core.errors import BrokenError
from matrix.core.model.build import release_of
from matrix.core.model.digest import digest
from matrix.core.paths import cache_lock, scratch_folder
from matrix.core.text import one_line, with_last_line
from matrix.images import wheel_unpacker
from matrix.images.network import ca_bundle
from matrix.images.toolchain import cached_solution, python_pins, wheel_checksums

_LOCKED_GLIBC = "2.28"  # for our own wheels, so that each image gets the files that are locked
_OLD_TAGS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}  # by glibc's minor version
_UV_GLIBCS = (17, 28, *range(31, 41))  # the minor versions that `--python-platform` takes
_UNPACKER = Path(wheel_unpacker.__file__)
_LONGEST_CAUSE = 400
# uv reads none of pip's settings. These have a variable that takes the same value.
_UV_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "constraint": "UV_CONSTRAINT",
    "uploaded-prior-to": "UV_EXCLUDE_NEWER",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WheelPackages:
    """Pinned wheels that share a prefix, and the symlinks that they lack."""

    requirements: tuple[str, ...]
    machine: str
    links: dict[str, str] = field(default_factory=dict)
    unpacker: bytes = field(default_factory=_UNPACKER.read_bytes, repr=False)

    @property
    def names(self) -> list[str]:
        return [requirement.replace("==", "=") for requirement in self.requirements]

    @property
    def pip_arguments(self) -> list[str]:
        """Return the arguments with which `pip download` fetches these wheels and no others."""
        return ["--no-deps", *self._options, *self.requirements]

    @property
    def _options(self) -> list[str]:
        return _wheel_options(self.machine, _LOCKED_GLIBC)

    def download(self, python_version: str, children: Children) -> Path:
        """Return the folder in our cache that holds these wheels and no others."""
        key = digest(self.pip_arguments, python_version)
        folder = paths.cache("wheels", key)
        with cache_lock(key):
            if not folder.exists():
                with scratch_folder() as scratch:
                    _check_against_lock(self.fetch(scratch / "wheels", python_version, children))
                    folder.parent.mkdir(exist_ok=True)
                    (scratch / "wheels").rename(folder)
        return folder

    def fetch(self, folder: Path, python_version: str, children: Children) -> dict[str, str]:
        """Download the wheels into a folder, and return their checksums by their names."""
        wanted = " ".join(self.requirements)
        _log.info("downloading the wheels %s for Python %s", wanted, python_version)
        _check_plain(self.requirements)
        words = ["download", "--dest", str(folder.absolute()), "--python-version", python_version]
        _run_pip([*words, *self.pip_arguments], f"cannot download {wanted}", children)
        return {w.name: hashlib.sha256(w.read_bytes()).hexdigest() for w in folder.glob("*.whl")}


@dataclass(frozen=True, kw_only=True)
class AddedWheels(WheelPackages):
    """A user's wheels, which are the best that the image's C library can load."""

    glibc: str
    python: str = ""  # the release that they are for, if another Python unpacks them

    @property
    def _options(self) -> list[str]:
        python = [f"--python-version={self.python}"] if self.python else []
        return [*python, *_wheel_options(self.machine, self.glibc)]

    def download(self, python_version: str, children: Children) -> Path:
        return super().download(self.python or python_version, children)


@dataclass(frozen=True)
class PackageIndex:
    """Resolves requirements for the ranks' Python, which need not be our own."""

    machine: str
    glibc: str
    python: str
    children: Children
    from_conda: tuple[str, ...] | None = None  # pins of what it has, if the Python is conda's

    def resolve(self, specs: tuple[str, ...]) -> tuple[str, ...]:
        """Return a pin for each wheel that the requirements need, beyond what is installed."""
        key = digest(specs, self._installed, self.python, _wheel_options(self.machine, self.glibc))
        return tuple(cached_solution(f"pip-{key}", lambda: self._solve(specs)))

    @property
    def _installed(self) -> tuple[str, ...]:
        return python_pins(self.python) if self.from_conda is None else self.from_conda

    def _solve(self, specs: tuple[str, ...]) -> list[str]:
        _log.info("solving %s for Python %s", ", ".join(specs), self.python)
        _check_plain(specs)
        command: list[str | Path] = [find_uv_bin(), "pip", "compile", "-", "--only-binary=:all:"]
        command += ["--no-config", "--no-cache", "--no-header", "--no-annotate", "--color=never"]
        command += [f"--python={sys.executable}", f"--python-version={self.python}"]
        known = max((n for n in _UV_GLIBCS if n <= _minor_of(self.glibc)), default=_UV_GLIBCS[0])
        command += [f"--python-platform={self.machine}-manylinux_2_{known}"]
        command += [f"--no-emit-package={pin.partition('==')[0]}" for pin in self._installed]
        lines, variables = _uv_settings(self.children)
        with scratch_folder() as scratch:
            (scratch / ".installed").write_text("\n".join(self._installed), "utf-8")
            for pin in self.from_conda or ():
                _write_empty_wheel(pin, scratch)
            lines += ["--constraint .installed", "--find-links .", *specs]
            status, output, errors = self.children.run(
                command, "\n".join(lines), scratch, variables
            )
        if status:
            raise BrokenError(self._explain_failure(specs, errors), errors)
        return [line for line in output.splitlines() if line[:1].isalnum()]

    def _explain_failure(self, specs: tuple[str, ...], errors: str) -> str:
        cause = one_line(re.sub(r"error: No solution found.*|(error|cause):", "", errors))
        installed = "conda's packages"
        if self.from_conda is None:
            installed = f"our {', '.join(self._installed)}"
        beside = f" that go with {installed}" if any(p in cause for p in self._installed) else ""
        advice = "; what has no wheel may be had with --conda" if "usable wheels" in cause else ""
        return (
            f"cannot get {', '.join(specs)} as wheels for Python {self.python}{beside}:"
            f" {cause[:_LONGEST_CAUSE]}{advice}"
        )


def _minor_of(glibc: str) -> int:
    return release_of(glibc or _LOCKED_GLIBC)[1]


def _wheel_options(machine: str, glibc: str) -> list[str]:
    """Return the options with which pip takes only wheels, and only those for this machine.

    pip does not widen a `manylinux_2_N` to the older tags, so each is named, the best first.
    """
    tags: list[str] = []
    for minor in range(_minor_of(glibc), min(_OLD_TAGS) - 1, -1):
        tags += filter(None, [f"manylinux_2_{minor}", _OLD_TAGS.get(minor)])
    options = ["--only-binary=:all:", "--no-cache-dir", "--no-input", "--disable-pip-version-check"]
    return [*options, *(f"--platform={tag}_{machine}" for tag in (*tags, "linux"))]


def _check_plain(requirements: Iterable[str]) -> None:
    """Refuse an option, a path or an address, from which a project's build code could run.

    A results folder names requirements too, and no reader of options has seen those.
    """
    for text in requirements:
        if not text[:1].isalnum() or not text.isprintable() or set(text) & set("/\\@:$"):
            raise BrokenError(f"{text[:200]!r} does not name a package of an index")


def _check_against_lock(found: dict[str, str]) -> None:
    for name, locked in wheel_checksums().items():
        if found.get(name, locked) != locked:
            raise BrokenError(f"the index's {name} has the checksum {found[name]}, not {locked}")


def _run_pip(words: list[str], failure: str, children: Children) -> str:
    """Run pip in an empty folder, since it builds a file there that is named as a requirement."""
    command = [sys.executable, "-P", "-m", "pip", *words]
    # If the user has made pip quiet, `pip config list` would print nothing.
    variables = os.environ | {"PIP_QUIET": "0"}
    with scratch_folder() as empty:
        status, output, errors = children.run(command, cwd=empty, env=variables)
    if status:
        raise BrokenError(with_last_line(failure, errors), errors)
    return output


def _uv_settings(children: Children) -> tuple[list[str], dict[str, str]]:
    """Return the user's pip settings as lines of requirements, and as an environment for uv.

    They may hold passwords, so they stay off the command line.
    """
    listed = _run_pip(["config", "list"], "cannot read pip's settings", children)
    pip = {
        name: " ".join(ast.literal_eval(value).split())
        for section in ("global", "download", ":env:")  # a later one wins
        for name, value in re.findall(rf"^{section}\.([\w-]+)=(.+)", listed, re.MULTILINE)
    }
    # The user's settings for uv could name another index than the one that pip downloads from.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    variables |= {"UV_INDEX_STRATEGY": "unsafe-best-match", "UV_SYSTEM_CERTS": "1"}  # as in pip
    if bundle := ca_bundle():
        variables["SSL_CERT_FILE"] = bundle
    variables |= {uv: pip[name] for name, uv in _UV_VARIABLES.items() if pip.get(name)}
    if proxy := pip.get("proxy"):
        variables |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], proxy)
    if timeout := pip.get("timeout") or pip.get("default-timeout"):
        variables["UV_HTTP_TIMEOUT"] = timeout.partition(".")[0]
    if pip.get("keyring-provider") in ("import", "subprocess"):
        variables["UV_KEYRING_PROVIDER"] = "subprocess"
    switched_on = [name for name in pip if pip[name].lower() in ("1", "true", "yes", "on")]
    if "pre" in switched_on:
        variables["UV_PRERELEASE"] = "allow"
    # pip passes over a folder that does not exist, where uv would fail.
    places = map(os.path.expanduser, pip.get("find-links", "").split())
    lines = [f"--find-links {each}" for each in places if "://" in each or os.path.exists(each)]
    if "no-index" in switched_on:
        lines.append("--no-index")
    return lines, variables


def _write_empty_wheel(pin: str, folder: Path) -> None:
    """Tell uv of a package that conda has installed, since PyPI may have no wheel of it."""
    name, version = pin.split("==")
    stem = f"{canonicalize_name(name).replace('-', '_')}-{version}"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
