"""`--apt` and `--conda`, and how they go with `--pip`. The channel and the index are fakes."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from rattler import MatchSpec

from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.model.cell import Options
from matrix.core.model.image import ImageRequest
from matrix.core.model.reproducer import Language, Libraries
from matrix.core.paths import CONTAINERS
from matrix.images.conda import CondaForge, NotOnCondaForgeError
from matrix.images.layers import tag_for
from matrix.images.planner import ImagePlanner
from matrix.images.resolver import PackageResolver
from matrix.images.toolchain import platform_named
from matrix.images.wheel_commands import write_commands
from matrix.images.wheels import PackageIndex
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION
from matrix.platforms.environments import ENVIRONMENTS
from matrix.reports.rerun import rerun_command
from tests.builders import BUILDS, a_cell, a_plan, a_result

PLATFORM = platform_named("linux/amd64")
MPICH, OPENMPI, DEBIAN = "mpich-4.3.2", "openmpi-5.0.11", "mpich-4.0.2-debian12"
CHANNEL = {
    "cmake": ["cmake-4.0-h1_0"],
    "meson": ["meson-1.9-pyh1_0", "tzdata-2026a-h1_0"],
    "newest": ["newest-1.0-py315_0"],
    "h5py": ["h5py-3.15-mpi_py311_0", "numpy-2.2.0-py311_0", "mpi4py-4.1.0-py311_0"],
    "old": ["old-1.0-0", "mpich-3.2-0"],
}


@pytest.fixture
def solved(monkeypatch):
    """Return the specifications of each question that the channel was asked."""
    questions = []

    def solve(self, specs):
        questions.append(specs)
        names = [MatchSpec(spec).name.normalized for spec in specs]
        wants_usual = "python 3.11.*" in specs
        if "absent" in names or ("newest" in names and wants_usual):
            raise NotOnCondaForgeError("no candidates")
        stems = [stem for name in names for stem in CHANNEL.get(name, [])]
        if any("py" in stem for stem in stems):
            stems.append(f"python-{'3.11.9' if wants_usual else '3.15.1'}-h1_0_cpython")
        files = {f"linux-64/{stem}.conda": "sum" for stem in stems}
        for build in (BUILDS[MPICH], BUILDS[OPENMPI]):
            if build.family in names:
                files[f"linux-64/{build.id}-h1_0.conda"] = build.origin.sha256
        return files

    def pins(self, specs):
        return tuple(spec.replace("<=", "==") for spec in specs)

    monkeypatch.setattr(CondaForge, "solve", solve)
    monkeypatch.setattr(PackageIndex, "resolve", pins)
    return questions


def design(mpi, language=Language.SHELL, **fields):
    resolver = PackageResolver(CondaForge(PLATFORM, DEFAULT_DISTRIBUTION.glibc, None))
    request = ImageRequest(BUILDS[mpi], language, **fields)
    return ImagePlanner(resolver, DEFAULT_DISTRIBUTION).design(request)


def wheels_of(image):
    (layer,) = (each for each in image.layers if each.name == "pip-packages")
    return layer.steps[0].packages


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("apt", each) for each in ("", "-y", "gcc-", "a b", "lib*", "./x.deb", "x=1", "{x}")],
        *[("conda", each) for each in ("", "-x", "other::x", "x[url=y]", "./x", "x; y", "{x}")],
    ],
)
def test_an_odd_name_is_refused_and_named(command, here, key, value):
    (here / "bug.c").touch()
    (here / "repro.toml").write_text(f'source = "bug.c"\n{key} = ["{value}"]\n')
    for words in (["bug.c", f"--{key}={value}"], ["."]):
        assert f"{value!r} is not" in command("list", "cells", *words, status=2)


def test_a_grid_and_the_options_name_the_same_cell(command, here):
    (here / "bug.c").touch()
    grid = f'[[grid]]\nrepro = "bug.c"\nmpi = "{MPICH}"\napt = "g++"\nconda = "h5 * {{mpi}}_*"\n'
    (here / "matrix.toml").write_text(grid)
    bare = ["list", "cells", "bug.c", "--mpi", MPICH]
    both = command(*bare, "--apt", "g++", "--conda", "h5  * {mpi}_*")
    assert both == command("list", "cells")
    others = {command(*bare), command(*bare, "--apt", "gsl"), command(*bare, "--conda", "gsl")}
    assert len({both, *others}) == 4


def test_the_options_add_to_the_reproducers_packages_and_are_in_the_command():
    options = Options(conda=("gsl>=2",), apt=("cmake",))
    cell = a_cell(options=options)
    cell = replace(cell, reproducer=replace(cell.reproducer, conda=("zlib",), apt=("bc",)))
    request = a_plan(cell).image_request
    assert (request.conda, request.apt) == (("gsl>=2", "zlib"), ("bc", "cmake"))
    assert rerun_command(a_result(options=options), "b.c").endswith("--conda 'gsl>=2' --apt cmake")


def test_what_needs_no_mpi_is_installed_once_for_all_builds(solved):
    packages = {"apt": ("bc",), "conda": ("cmake", "meson"), "pip": ("pytest==9",)}
    images = [design(mpi, **packages) for mpi in (MPICH, OPENMPI, DEBIAN)]
    assert len({tag_for(image.layers[:-1], "base", PLATFORM) for image in images}) == 1
    names = [layer.name for layer in images[0].layers]
    assert names == ["base", "apt-packages", "conda-packages", "pip-packages", MPICH]
    assert images[0].toolchain.path == ("/opt/wheels/bin", "/opt/conda/bin")
    assert images[0].layers[-1].steps[1:] == design(MPICH).layers[-1].steps


def test_condas_python_gets_only_the_wheels_that_conda_lacks(solved):
    apart = design(MPICH, conda=("meson",))
    assert apart.toolchain.python == "/opt/conda/bin/python"
    assert wheels_of(apart).names == ["mpi4py=4.1.2", "numpy=2.3.5", "py-spy=0.4.4"]
    together = design(MPICH, conda=("h5py * mpi_{mpi}_*",))
    assert together.toolchain.python == "/opt/mpi/bin/python"
    assert wheels_of(together).names == ["py-spy=0.4.4"]
    assert "h5py * mpi_mpich_*" in solved[-1]
    assert design(MPICH, conda=("cmake",)).toolchain.python == "python3"


@pytest.mark.parametrize(
    ("specs", "python"),
    [(("meson",), "3.11"), (("newest",), "3.15"), (("meson", "python"), "3.15")],
)
def test_the_usual_python_is_preferred_and_a_warm_run_asks_nothing(solved, specs, python):
    wheels = wheels_of(design(MPICH, conda=specs))
    assert wheels.pip_arguments[1].startswith(f"--python-version={python}.")
    solved.clear()
    design(MPICH, conda=specs)
    assert solved == []


@pytest.mark.parametrize(
    ("mpi", "packages", "reason"),
    [
        (DEBIAN, {"conda": ("h5py * mpi_{mpi}_*",)}, "conda-forge's MPI comes with h5py"),
        (DEBIAN, {"conda": ("old",)}, "conda-forge's MPI comes with old"),
        (OPENMPI, {"conda": ("old",)}, "mpich comes with old"),
        (MPICH, {"conda": ("absent * {mpi}",)}, f"no absent . mpich for {MPICH}"),
        (MPICH, {"apt": ("libhdf5-{mpi}-dev",)}, "libhdf5-.* depends on Debian's MPI"),
        (MPICH, {"libraries": Libraries(debian=("lib{mpi}",))}, "names no libraries"),
    ],
)
def test_a_package_of_another_mpi_is_a_skip(solved, mpi, packages, reason):
    with pytest.raises(UnavailableError, match=reason):
        design(mpi, **packages)


@pytest.mark.parametrize(
    ("packages", "cause"),
    [
        ({"conda": ("absent", "h5py * mpi_{mpi}_*")}, "conda-forge has no absent;"),
        ({"conda": ("meson",), "apt": ("python3-yaml",)}, "cannot import Debian's python3-yaml"),
        ({"pip": ("openmpi==5",)}, "openmpi==5, a second MPI"),
    ],
)
def test_what_no_build_can_have_is_an_error(solved, packages, cause):
    with pytest.raises(BrokenError, match=cause):
        design(MPICH, **packages)


def test_a_project_gets_what_its_languages_need():
    def names(*languages):
        return [each.name for each in design("mpich-5.0.2", project_languages=languages).layers]

    assert names(Language.C) == ["base", "mpich-5.0.2"]
    assert names(Language.C, Language.FORTRAN) == ["base", "gfortran-15", "mpich-5.0.2"]


def test_a_script_with_emulated_ranks_gets_tools_but_no_libraries():
    s390x = ENVIRONMENTS["big-endian"].layout(a_cell(DEBIAN, "big-endian")).foreign
    assert "apt-packages" in [e.name for e in design(DEBIAN, apt=("cmake",), foreign=s390x).layers]
    with pytest.raises(UnavailableError, match="libgsl-dev is not installed for s390x"):
        design(DEBIAN, apt=("libgsl-dev",), foreign=s390x)


def test_a_wheels_commands_run_with_the_python_on_the_path(here):
    (here / "tool-1.dist-info").mkdir()
    (here / "tool-1.dist-info/entry_points.txt").write_text("[console_scripts]\none = tool:main\n")
    (here / "tool.py").write_text("def main():\n    return 7\n")
    (here / "bin").mkdir()
    (here / "bin/two").write_text("#!python\nraise SystemExit(8)\n")
    write_commands(here)
    variables = os.environ | {"PATH": str(Path(sys.executable).parent), "PYTHONPATH": str(here)}
    statuses = [subprocess.call([here / "bin" / name], env=variables) for name in ("one", "two")]
    assert statuses == [7, 8]


@pytest.mark.parametrize(
    ("needed", "status"), [("pytest>=1", 0), ("pytest>=999", 1), ("pytest>=999; extra == 'x'", 0)]
)
def test_wheels_must_accept_the_debian_package_that_replaces_ours(here, needed, status):
    (here / "tool-1.dist-info").mkdir()
    (here / "tool-1.dist-info/METADATA").write_text(f"Name: tool\nRequires-Dist: {needed}\n")
    check = [sys.executable, CONTAINERS / "layers/debian-python.py", here, "pytest"]
    done = subprocess.run(check, capture_output=True, text=True, check=False)
    assert done.returncode == status
    assert ("pip's tool needs pytest>=999" in done.stderr) == bool(status)
