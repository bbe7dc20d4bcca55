"""Fetches wheels from PyPI with the user's pip settings."""

import hashlib
import json
import logging
import sys
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix.core import paths
from matrix.core.children import Children
from matrix.core.errors import BrokenError
from matrix.core.files import write_atomically
from matrix.core.model.digest import digest
from matrix.core.paths import cache_lock, scratch_folder
from matrix.core.text import one_line, with_last_line
from matrix.images import wheel_unpacker
from matrix.images.toolchain import python_pins, wheel_checksums

_MANYLINUX = ("manylinux_2_28", "manylinux2014", *(f"manylinux_2_{n}" for n in (27, 26, 24, 17)))
_UNPACKER = Path(wheel_unpacker.__file__)
_log = logging.getLogger(__name__)


def wheel_options(machine: str) -> list[str]:
    """Return the options with which pip takes only wheels, and only those for this machine."""
    options = ["--only-binary=:all:", "--no-cache-dir", "--no-input", "--disable-pip-version-check"]
    return [*options, *(f"--platform={tag}_{machine}" for tag in _MANYLINUX)]


def check_plain(requirements: Iterable[str]) -> None:
    """Refuse an option, a path or an address, from which pip would run a project's build code.

    A results folder names requirements too, and no reader of options has seen those.
    """
    for text in requirements:
        if not text[:1].isalnum() or not set(text).isdisjoint("/\\@:"):
            raise BrokenError(f"{text[:200]!r} does not name a package of an index")


def run_pip(words: list[str], children: Children) -> tuple[int, str, str]:
    """Run pip in an empty folder, since it builds a file there that is named as a requirement."""
    with scratch_folder() as empty:
        return children.run([sys.executable, "-P", "-m", "pip", *words], cwd=empty)


@dataclass(frozen=True)
class WheelPackages:
    """This record names pinned wheels that share a prefix, and the links that they lack."""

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
        return ["--no-deps", *wheel_options(self.machine), *self.requirements]

    def download(self, python_version: str, children: Children) -> Path:
        """Return the folder in our cache that holds these wheels and no others."""
        key = digest(self.pip_arguments, python_version)
        folder = paths.cache("wheels", key)
        with cache_lock(key):
            if not folder.exists():
                with scratch_folder() as scratch:
                    _check(self.fetch(scratch / "wheels", python_version, children))
                    folder.parent.mkdir(exist_ok=True)
                    (scratch / "wheels").rename(folder)
        return folder

    def fetch(self, folder: Path, python_version: str, children: Children) -> dict[str, str]:
        """Download the wheels into a folder, and return their checksums by their names."""
        wanted = " ".join(self.requirements)
        _log.info("downloading the wheels %s for Python %s", wanted, python_version)
        check_plain(self.requirements)
        words = ["download", "--dest", str(folder.absolute()), "--python-version", python_version]
        status, _, errors = run_pip([*words, *self.pip_arguments], children)
        if status:
            raise BrokenError(with_last_line(f"cannot download {wanted}", errors), errors)
        return {w.name: hashlib.sha256(w.read_bytes()).hexdigest() for w in folder.glob("*.whl")}


def _check(found: dict[str, str]) -> None:
    for name, locked in wheel_checksums().items():
        if found.get(name, locked) != locked:
            raise BrokenError(f"the index's {name} has the checksum {found[name]}, not {locked}")


@dataclass(frozen=True, kw_only=True)
class WheelsForPython(WheelPackages):
    """These wheels are for one release of Python, whichever Python unpacks them."""

    python: str

    @property
    def pip_arguments(self) -> list[str]:
        return [f"--python-version={self.python}", *super().pip_arguments]

    def download(self, python_version: str, children: Children) -> Path:
        return super().download(self.python, children)


_LONGEST_CAUSE = 400
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Release:
    """A release is the version of a package that pip chose, with what it depends on."""

    version: str
    requires: list[str]


@dataclass(frozen=True)
class PackageIndex:
    """This class resolves requirements for the ranks' Python, which need not be our own."""

    machine: str
    python: str
    children: Children
    from_conda: tuple[str, ...] | None = None  # pins of what it has, if the Python is conda's

    @property
    def _present(self) -> tuple[str, ...]:
        return python_pins(self.python) if self.from_conda is None else self.from_conda

    def resolve(self, specs: tuple[str, ...]) -> tuple[str, ...]:
        """Return a pin for each wheel that the requirements need, beyond what is present.

        The first answer is kept, so an image stays the same and a warm run needs no network.
        """
        key = digest(specs, self._present, self.python, wheel_options(self.machine))
        kept = paths.cache("solved", f"pip-{key}.json")
        with cache_lock(key):
            if kept.exists():
                _log.debug("reusing the pip solution for %s", ", ".join(specs))
            else:
                _log.info("solving %s for Python %s", ", ".join(specs), self.python)
                write_atomically(kept, json.dumps(self._solve(specs)).encode())
        return tuple(json.loads(kept.read_bytes()))

    def _solve(self, specs: tuple[str, ...]) -> list[str]:
        # pip evaluates markers for the Python that runs it. We follow them for the ranks' Python,
        # and ask again for whatever that adds.
        asked: set[str] = set()
        chosen: dict[str, _Release] = {}
        while True:
            needed = self._needed(specs, chosen)
            unmet = {str(each) for each in needed if not _is_met(each, chosen)} - asked
            if not unmet:
                break
            asked |= unmet
            chosen = self._ask_pip(specs, sorted(asked))
        ours = {canonicalize_name(Requirement(pin).name) for pin in self._present}
        names = {canonicalize_name(each.name) for each in needed} - ours
        return [f"{name}=={chosen[name].version}" for name in sorted(names)]

    def _needed(self, specs: tuple[str, ...], chosen: dict[str, _Release]) -> set[Requirement]:
        """Return, without their markers, all the requirements that hold for the ranks."""
        ranks = {
            "python_version": self.python,
            "python_full_version": f"{self.python}.0",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": self.machine,
        }
        needed: set[Requirement] = set()
        pending = [(spec, "") for spec in specs]
        while pending:
            text, extra = pending.pop()
            requirement = Requirement(text)
            if requirement.marker and not requirement.marker.evaluate(ranks | {"extra": extra}):
                continue
            requirement.marker = None
            release = chosen.get(canonicalize_name(requirement.name))
            if release and requirement not in needed:
                extras = ["", *requirement.extras]
                pending += [(each, name) for each in release.requires for name in extras]
            needed.add(requirement)
        return needed

    def _ask_pip(self, specs: tuple[str, ...], requirements: list[str]) -> dict[str, _Release]:
        check_plain(requirements)
        with scratch_folder() as scratch:
            constraints, report = scratch / "constraints.txt", scratch / "report.json"
            constraints.write_text("\n".join(self._present), "utf-8")
            command = ["install", "--dry-run"]
            command += ["--ignore-installed", "--target", str(scratch / "unused")]
            command += ["--report", str(report), "--constraint", str(constraints)]
            command += ["--python-version", self.python, *wheel_options(self.machine)]
            if self.from_conda:
                for pin in self.from_conda:
                    _write_empty_wheel(pin, scratch)
                command += ["--find-links", str(scratch)]
            status, output, errors = run_pip([*command, *requirements], self.children)
            if status:
                raise BrokenError(self._refusal(specs, errors), output + errors)
            found = [each["metadata"] for each in json.loads(report.read_bytes())["install"]]
        return {
            canonicalize_name(each["name"]): _Release(
                each["version"], each.get("requires_dist", [])
            )
            for each in found
        }

    def _refusal(self, specs: tuple[str, ...], errors: str) -> str:
        wanted = ", ".join(specs)
        if "ResolutionImpossible" in errors:
            present = "conda's packages"
            if self.from_conda is None:
                present = f"our {', '.join(self._present)}"
            return (
                f"pip finds no wheels of {wanted} for Python {self.python} that go with each other"
                f" and with {present}; the cell's log names the conflict"
            )
        cause = one_line(errors.rpartition("ERROR: ")[2])[-_LONGEST_CAUSE:]
        return f"pip cannot get {wanted} as wheels for Python {self.python}: {cause}"


def _write_empty_wheel(pin: str, folder: Path) -> None:
    """Tell pip of a package that conda has installed, since PyPI may have no wheel of it."""
    name, version = pin.split("==")
    stem = f"{canonicalize_name(name).replace('-', '_')}-{version}"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\n")


def _is_met(requirement: Requirement, chosen: dict[str, _Release]) -> bool:
    release = chosen.get(canonicalize_name(requirement.name))
    return release is not None and requirement.specifier.contains(release.version, prereleases=True)
