"""`--pip` and the `pip` key, with an index that is a folder of small wheels."""

import base64
import http.server
import io
import tarfile
import threading
import zipfile
from dataclasses import replace

import pytest

from matrix.core.children import Children
from matrix.core.errors import BrokenError, UnavailableError
from matrix.core.model.cell import Options
from matrix.core.model.image import ImageRequest
from matrix.core.model.reproducer import Language
from matrix.images.conda import CondaForge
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


def write_wheel(folder, stem, requires):
    name, version = stem.split("-")
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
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
    return PackageIndex("x86_64", "3.8", Children())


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


def foreign_design(*specs, language=Language.SHELL):
    build = BUILDS["mpich-4.0.2-debian12"]
    s390x = ENVIRONMENTS["big-endian"].foreign
    request = ImageRequest(
        build, language, foreign=s390x, pip=specs, project_languages=(Language.PYTHON,)
    )
    conda = CondaForge(platform_named("linux/amd64"), DEFAULT_DISTRIBUTION.glibc, Children())
    return ImagePlanner(PackageResolver(conda), DEFAULT_DISTRIBUTION).design(request)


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
