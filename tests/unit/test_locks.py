"""The shipped locks, and what is solved where they end. Channels are folders here."""

import base64
import http.server
import re
import threading
from dataclasses import replace

import pytest

from ci.refresh_locks import PLATFORM, lock_text, wanted_locks, wanted_wheels
from matrix.core.children import Children
from matrix.core.errors import BrokenError
from matrix.core.model.build import Build, Conda
from matrix.core.model.image import X86_LEVEL, ImageRequest, Installation, Toolchain
from matrix.core.model.reproducer import Language
from matrix.images import toolchain
from matrix.images.conda import CondaForge, CondaPackages
from matrix.images.layers import tag_for
from matrix.images.planner import ImagePlanner
from matrix.images.resolver import PackageResolver
from matrix.images.toolchain import CondaLock, read_lock, wheel_checksums
from matrix.images.wheels import WheelPackages
from matrix.inputs.builds import catalogue
from matrix.lab.probes import contribution_of_installation
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION
from tests.channel import make_channel

CHANNEL = "MPI_MATRIX_CONDA_CHANNEL"
MINE = Build("mpich", "1.0", Conda("h0"))
OLD = ("mpich-1.0-h0, zlib", "zlib-1-0")
NEW = (*OLD, "zlib-2-0", "hdf5-1-0, zlib", "picky-1-0, zlib >=2")


def conda(glibc=DEFAULT_DISTRIBUTION.glibc):
    return CondaForge(PLATFORM, glibc, Children())


def test_every_build_has_a_lock_that_agrees_with_the_catalogue():
    wanted = wanted_locks()
    found = {file.stem: read_lock("linux-64", file.stem) for file in toolchain.LOCKS.glob("*/*")}
    assert {name: lock.specs for name, lock in found.items()} == wanted, "run `make locks`"
    for lock in found.values():
        assert lock.glibc == DEFAULT_DISTRIBUTION.glibc
        for path, sha256 in lock.files.items():
            assert re.fullmatch(r"(linux-64|noarch)/[^/]+ [0-9a-f]{64}", f"{path} {sha256}")
    for build in (each for each in catalogue() if isinstance(each.origin, Conda)):
        files, origin = found[build.id].files, build.origin
        own = f"linux-64/{build.family}-{build.version}-{origin.build}."
        assert [files[path] for path in files if path.startswith(own)] == [origin.sha256]
        names = CondaPackages(files, "linux-64").names
        for name, version in map(str.split, origin.also):
            start = f"{name}={version[2:]}=" if version[:2] == "==" else f"{name}={version[:-1]}"
            assert any(each.startswith(start) for each in names), (build.id, start)


def test_every_pinned_wheel_has_a_checksum():
    locked = {"==".join(name.split("-")[:2]) for name in wheel_checksums()}
    wanted = {pin.replace("-", "_") for _, pins in wanted_wheels() for pin in pins}
    assert locked == wanted, "run `make locks`"


def test_a_wheel_that_is_not_the_locked_one_is_refused_and_not_kept(monkeypatch):
    name = min(wheel_checksums())
    monkeypatch.setattr(WheelPackages, "fetch", lambda *_: {name: "other"})
    with pytest.raises(BrokenError, match="has the checksum other"):
        WheelPackages(("any==1",), "x86_64").download("3.11", Children())


def test_two_caches_whose_channels_differ_give_the_same_tags(here, monkeypatch):
    planner = ImagePlanner(PackageResolver(conda()), DEFAULT_DISTRIBUTION)
    builds = [build for build in catalogue() if isinstance(build.origin, Conda)]

    def tags_with(name, packages):
        monkeypatch.setenv("MPI_MATRIX_CACHE", str(here / f"{name}-cache"))
        monkeypatch.setenv(CHANNEL, make_channel(here / name, *packages))
        designs = [planner.design(ImageRequest(b, Language.FORTRAN)) for b in [*builds, MINE]]
        return [tag_for(design.layers, "base", PLATFORM) for design in designs]

    *locked, unlocked = tags_with("old", OLD)
    *locked_later, unlocked_later = tags_with("new", NEW)
    assert locked == locked_later
    assert unlocked != unlocked_later


@pytest.fixture
def after_a_new_release(here, monkeypatch):
    """Locks a build, and then gives the channel a newer release of what it depends on."""
    monkeypatch.setattr(toolchain, "LOCKS", here)
    monkeypatch.setenv(CHANNEL, make_channel(here / "old", *OLD))
    specs = ("mpich ==1.0 h0",)
    (here / "linux-64").mkdir()
    lock = CondaLock(specs, DEFAULT_DISTRIBUTION.glibc, conda().solve(specs))
    toolchain.lock_file("linux-64", MINE.id).write_text(lock_text(lock))
    monkeypatch.setenv(CHANNEL, make_channel(here / "new", *NEW))
    return here / "new"


@pytest.mark.parametrize(("library", "zlib"), [("hdf5", "zlib=1=0"), ("picky", "zlib=2=0")])
def test_libraries_go_on_top_of_the_lock_unless_they_conflict(after_a_new_release, library, zlib):
    packages = conda().resolve_build(MINE, MINE.origin, (library,))
    assert set(packages.names) == {"mpich=1.0=h0", f"{library}=1=0", zlib}
    offline = replace(conda(), children=None)
    assert offline.resolve_build(MINE, MINE.origin, (library,)) == packages


def test_a_lock_is_not_used_on_an_older_c_library(after_a_new_release):
    assert "zlib=1=0" in conda("2.39").resolve_build(MINE, MINE.origin).names
    assert "zlib=2=0" in conda("2.28").resolve_build(MINE, MINE.origin).names


def test_locked_files_come_from_the_mirror_once_and_are_checked(after_a_new_release, here):
    packages = conda().resolve_build(MINE, MINE.origin)
    served = after_a_new_release / "linux-64/zlib-1-0.tar.bz2"
    true = served.read_bytes()
    served.write_bytes(b"other")
    with pytest.raises(BrokenError, match=r"zlib-1-0\.tar\.bz2 has the checksum"):
        packages.download(Children())
    served.write_bytes(true)
    packages.download(Children())
    served.unlink()
    packages.unpack_here(here / "prefix", Children())
    assert (here / "prefix/share/zlib").read_text() == "zlib-1-0"


def test_a_download_uses_the_proxy_and_its_failure_shows_no_login(monkeypatch):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path, self.headers["Authorization"]))
            self.send_error(404)

    packages = CondaPackages({"linux-64/zlib-1-0.conda": "sum"}, "linux-64")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv(CHANNEL, "http://me:hunter2@mirror.invalid/t/hunter3/forge")
        with pytest.raises(BrokenError, match=r"404.*zlib-1-0\.conda") as failure:
            packages.download(Children())
        server.shutdown()
    login = f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    assert asked == [("http://mirror.invalid/t/hunter3/forge/linux-64/zlib-1-0.conda", login)]
    assert "hunter" not in f"{failure.value} {failure.value.log}"


LEVELS = [
    f"{X86_LEVEL}-{level}-0, __archspec 1.* {archspec}"
    for level, archspec in enumerate(["x86_64", "x86_64_v2", "x86_64_v3", "x86_64_v4"], 1)
]


@pytest.mark.parametrize(
    ("needs", "chosen", "level"),
    [
        ({"1-plain": 0, "2-v3": 3, "3-v4": 4}, "fast=2=v3", "3"),
        ({"1-plain": 0, "2-v2": 2}, "fast=2=v2", "2"),
        ({"1-plain": 0, "2-v1": 1, "2-v3": 3}, "fast=2=v1", "1"),
    ],
)
def test_the_newest_version_comes_for_the_oldest_processor(here, monkeypatch, needs, chosen, level):
    builds = [f"fast-{b}, {X86_LEVEL} >={n}" if n else f"fast-{b}" for b, n in needs.items()]
    monkeypatch.setenv(CHANNEL, make_channel(here / "channel", *LEVELS, *builds))
    names = conda().resolve(("fast",)).names
    assert names == [f"{X86_LEVEL}={level}=0", chosen]

    installation = Installation("key", "/opt/mpi", Toolchain(), tuple(names))
    claims = contribution_of_installation(MINE, installation).claims
    refused = [n for n in "123" if not all(re.search(c["match"][0], n) for c in claims)]
    assert refused == [n for n in "123" if n < level]
