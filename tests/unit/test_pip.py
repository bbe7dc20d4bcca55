"""`--pip` and the `pip` key, with an index that is a folder of small wheels."""

import base64
import http.server
import io
import tarfile
import threading
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import pytest

from matrix.core.children import Children
from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.model.cell import Options
from matrix.core.model.image import ImageRequest
from matrix.core.model.reproducer import Language
from matrix.engines.engine import ImageInstaller
from matrix.images.conda import CondaForge, CondaPackages
from matrix.images.layers import UnpackWheels, wheel_data_step
from matrix.images.planner import ImagePlanner
from matrix.images.resolver import PackageResolver
from matrix.images.toolchain import platform_named, python_pins
from matrix.images.wheels import PackageIndex, WheelPackages
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION
from matrix.platforms.environments import ENVIRONMENTS
from matrix.reports.rerun import rerun_command
from tests.builders import BUILDS, a_cell, a_plan, a_result

WHEELS = {
    "top-1.0": ["middle[more]", "old; python_version < '3.9'", "new; python_version >= '3.9'"],
    "middle-2.0": ["numpy", "bonus; extra == 'more'"],
    "native-1.0": ["old; platform_machine == 'aarch64'", "new; platform_machine == 'x86_64'"],
    "picky-1.0": ["numpy<2"],
    "recent-1.0": ["numpy>=2"],
    "optional-1.0": ["numpy>=2; extra == 'more'"],
    **{name: [] for name in ("old-1.0", "new-1.0", "bonus-3.0", "numpy-1.26.0", "numpy-2.3.5")},
}


def write_wheel(folder, stem, requires, python=">=3"):
    name, version = stem.split("-")
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {python}"]
    lines += ["Provides-Extra: more", *(f"Requires-Dist: {each}" for each in requires)]
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0")


@pytest.fixture
def index(tmp_path, monkeypatch):
    for stem, requires in WHEELS.items():
        write_wheel(tmp_path, stem, requires)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("MPI_MATRIX_CACHE", str(tmp_path / "cache"))
    return PackageIndex("x86_64", "2.36", "3.8", Children())


def test_dependencies_are_pinned_for_the_ranks_python_and_kept(index, tmp_path):
    pins = ("bonus==3.0", "middle==2.0", "old==1.0", "top==1.0")
    assert index.resolve(("top",)) == pins
    for wheel in tmp_path.glob("*.whl"):
        wheel.unlink()
    assert index.resolve(("top",)) == pins


@pytest.mark.parametrize(
    ("spec", "cause"),
    [("picky", "with our .*numpy==2.3.5"), ("absent", "absent was not found")],
)
def test_what_cannot_be_installed_is_no_verdict(index, spec, cause):
    with pytest.raises(BrokenError, match=f"{spec}.*{cause}"):
        index.resolve((spec,))


@pytest.mark.parametrize(("machine", "added"), [("x86_64", "new==1.0"), ("aarch64", "old==1.0")])
def test_markers_are_read_for_the_images_machine(index, machine, added):
    assert replace(index, machine=machine).resolve(("native",)) == ("native==1.0", added)


@pytest.mark.parametrize(
    ("machine", "glibc", "best"),
    [
        ("x86_64", "2.17", "2.0-py3-none-manylinux_2_12"),
        ("x86_64", "2.30", "3.0-py3-none-linux"),
        ("x86_64", "2.36", "4.0-py3-none-manylinux_2_35"),
        ("aarch64", "2.36", "4.0-py3-none-manylinux_2_35"),
        ("x86_64", "2.41", "5.0-py3-none-manylinux_2_39"),
    ],
)
def test_a_wheel_is_the_best_that_the_c_library_can_load(index, tmp_path, machine, glibc, best):
    tags = [(2, "manylinux_2_12"), (4, "manylinux_2_31"), (4, "manylinux_2_35")]
    tags += [(5, "manylinux_2_39"), (6, "manylinux_2_99"), (6, "musllinux_1_2")]
    for version, tag in [*tags, *([(3, "linux")] if "-linux" in best else [])]:
        write_wheel(tmp_path, f"fast-{version}.0", [])
        pure = tmp_path / f"fast-{version}.0-py3-none-any.whl"
        pure.rename(str(pure).replace("-any.", f"-{tag}_{machine}."))
    platform = replace(platform_named("linux/amd64"), machine=machine)
    resolver = PackageResolver(CondaForge(platform, glibc, Children()))
    wheels = resolver.added_wheels(ImageRequest(a_cell().build, pip=("fast",)), "3.11")
    (file,) = wheels.download("3.11", Children()).iterdir()
    assert file.name == f"fast-{best}_{machine}.whl"


def test_each_distribution_gets_the_wheels_of_its_own_c_library(index):
    installer = SimpleNamespace(resolver=planner().resolver, _base="debian:12-slim")
    for build, newest in [("mpich-4.0.2-debian12", 36), ("mpich-4.2.1-debian13", 41)]:
        request = ImageRequest(BUILDS[build], Language.PYTHON, pip=("new",))
        layers = ImageInstaller.design(installer, request).layers
        (step,) = (s for s in layers[1].steps if isinstance(s, UnpackWheels))
        tags = [word for word in step.packages.pip_arguments if word.startswith("--platform")]
        assert tags[0] == f"--platform=manylinux_2_{newest}_x86_64"


def test_wheels_beside_conda_know_its_pythons_patch_level(index, tmp_path):
    write_wheel(tmp_path, "new-2.0", [], python=">=3.11.4")
    ours = [f"linux-64/{pin.replace('==', '-')}-py311_0.conda" for pin in python_pins("3.11")]
    conda = CondaPackages(dict.fromkeys([*ours, "linux-64/python-3.11.9-h0_cpython.conda"], ""), "")
    request = ImageRequest(a_cell().build, pip=("new",))
    wheels = planner().resolver.wheels_beside_conda(request, conda)
    assert [file.name[:7] for file in wheels.download("3.11", Children()).iterdir()] == ["new-2.0"]


def planner():
    conda = CondaForge(platform_named("linux/amd64"), DEFAULT_DISTRIBUTION.glibc, Children())
    return ImagePlanner(PackageResolver(conda), DEFAULT_DISTRIBUTION)


def foreign_design(*specs, language=Language.SHELL):
    build = BUILDS["mpich-4.0.2-debian12"]
    s390x = ENVIRONMENTS["big-endian"].foreign
    request = ImageRequest(
        build, language, foreign=s390x, pip=specs, project_languages=(Language.PYTHON,)
    )
    return planner().design(request)


def test_pure_wheels_serve_foreign_ranks(index, tmp_path):
    def places(language):
        layers = foreign_design("optional", "mpi4py>=3", language=language).layers[1:]
        steps = (step for layer in layers for step in layer.steps)
        return [each.prefix for each in steps if isinstance(each, UnpackWheels)]

    write_wheel(tmp_path, "mpi4py-4.1.2", [])
    assert places(Language.SHELL) == ["/opt/s390x/python"]
    # Half the ranks of a program may be native.
    assert places(Language.PYTHON) == ["/opt/python", "/opt/s390x/python"]


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ("top", "bonus is compiled, and not for s390x"),
        ("recent", "need numpy>=2, and s390x ranks have 1.24.2"),
        ("numpy>=2.1", "need numpy>=2.1, and s390x ranks have 1.24.2"),
    ],
)
def test_foreign_ranks_get_no_other_package_than_was_asked_for(index, tmp_path, spec, reason):
    compiled = tmp_path / "bonus-3.0-cp311-cp311-manylinux2014_x86_64.whl"
    (tmp_path / "bonus-3.0-py3-none-any.whl").rename(compiled)
    with pytest.raises(UnavailableError, match=reason):
        foreign_design(spec)


@pytest.mark.parametrize("spec", ["unbuilt", "indirect"])
def test_a_package_with_no_wheel_is_never_built(index, tmp_path, spec):
    files = {
        "pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="b"\nbackend-path=["."]',
        "b.py": f"open({str(tmp_path / 'ran')!r}, 'w')",
    }
    with tarfile.open(tmp_path / "unbuilt-1.0.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"unbuilt-1.0/{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    write_wheel(tmp_path, "indirect-1.0", [f"unbuilt @ file://{tmp_path}/unbuilt-1.0.tar.gz"])
    with pytest.raises(BrokenError, match=f"cannot get {spec} as wheels.*unbuilt"):
        index.resolve((spec,))
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def private_index(index, tmp_path, monkeypatch):
    """The address, with its password, of a server that alone has the wheels."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:s3cret').decode()}":
                return self.send_error(401)
            return super().send_head()

        def translate_path(self, path):
            return str(tmp_path / path.lstrip("/"))

    for wheel in list(tmp_path.glob("*.whl")):
        (tmp_path / wheel.name.partition("-")[0]).mkdir(exist_ok=True)
        wheel.rename(tmp_path / wheel.name.partition("-")[0] / wheel.name)
    for name in ("PIP_NO_INDEX", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://me:s3cret@127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("by_variable", [False, True])
def test_pips_own_settings_name_the_index(
    index, private_index, here, monkeypatch, caplog, by_variable
):
    empty = f"{private_index}/empty"
    in_file = empty if by_variable else private_index
    (here / "pip.conf").write_text(f"[global]\nquiet = 1\nindex-url = {in_file}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(here / "pip.conf"))
    monkeypatch.setenv("PIP_FIND_LINKS", str(here / "absent"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", empty)
    if by_variable:
        monkeypatch.setenv("PIP_INDEX_URL", private_index)
    caplog.set_level("DEBUG", "matrix")
    pins = index.resolve(("native",))
    folder = WheelPackages(pins, "x86_64").download("3.8", Children())
    assert sorted(wheel.name.partition("-")[0] for wheel in folder.iterdir()) == ["native", "new"]
    with pytest.raises(BrokenError, match="absent was not found") as refusal:
        index.resolve(("absent",))
    assert "s3cret" not in caplog.text + str(refusal.value) + refusal.value.log


def test_what_conda_has_is_kept_even_if_the_index_lacks_it(index):
    beside_conda = replace(index, from_conda=("numpy==1.20.0", "bonus==0.5"))
    assert beside_conda.resolve(("middle[more]", "picky")) == ("middle==2.0", "picky==1.0")
    with pytest.raises(BrokenError, match=r"numpy>=2 .* with conda's packages"):
        beside_conda.resolve(("numpy>=2",))


def test_modules_in_a_wheels_data_folder_are_moved_up(tmp_path):
    (tmp_path / "a-1.data/purelib").mkdir(parents=True)
    (tmp_path / "a-1.data/purelib/a.py").touch()
    assert Children().run(wheel_data_step(str(tmp_path)).command)[0] == 0
    assert (tmp_path / "a.py").exists()


@pytest.mark.parametrize("spec", ["", "-rx", "./x", "x @ file:x", "x.whl", "x y", "x===../y"])
def test_options_urls_and_paths_are_refused(command, here, spec):
    (here / "bug.py").touch()
    (here / "repro.toml").write_text(f'source = "bug.py"\npip = ["{spec}"]\n')
    for words in (["bug.py", f"--pip={spec}"], ["."]):
        assert "is not a pip requirement" in command("list", "cells", *words, status=2)


def test_the_option_makes_another_cell_that_can_be_run_again():
    options = Options(pip=("scipy>=1",))
    cell = a_cell(source="bug.py", options=options)
    cell = replace(cell, reproducer=replace(cell.reproducer, pip=("six",)))
    assert cell.id != a_cell(source="bug.py").id
    assert a_plan(cell).image_request.pip == ("scipy>=1", "six")
    assert a_plan(a_cell(options=options)).image_request.pip == ()
    assert rerun_command(a_result(options=options), "bug.py").endswith("--pip 'scipy>=1'")


def test_only_a_python_too_new_for_our_numpy_gets_another():
    in_images = python_pins(DEFAULT_DISTRIBUTION.python)
    assert python_pins("3.14") == in_images
    assert set(python_pins("3.15")) ^ set(in_images) == {"numpy==2.3.5", "numpy==2.5.5"}
