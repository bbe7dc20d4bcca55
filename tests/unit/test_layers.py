"""Layers are data, so their tags and their Dockerfile need no daemon and no network."""

import io
import json
import subprocess
import sys
import tarfile
import typing
import zipfile
from dataclasses import replace

import pytest

from matrix.core.model.build import Build, Debian, FromSource
from matrix.core.model.host import Architecture
from matrix.core.model.image import ImagePart, ImageRequest
from matrix.core.model.reproducer import Language
from matrix.images import network
from matrix.images.conda import CondaForge, CondaPackages
from matrix.images.dockerfile import dockerfile_context
from matrix.images.layers import (
    CompileMpi,
    Layer,
    RunScript,
    Step,
    UnpackConda,
    UnpackWheels,
    official_base_identity,
    part_layer,
    prefix_steps,
    tag_for,
)
from matrix.images.planner import ImagePlanner
from matrix.images.resolver import PackageResolver
from matrix.images.toolchain import platform_named
from matrix.images.wheels import WheelPackages
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION

PLATFORM = platform_named("linux/amd64")
CONDA = CondaPackages({"linux-64/mpi-1-0.conda": "sum"}, "linux-64")
WHEELS = WheelPackages(("wheel==1",), "x86_64")
SCRIPT = RunScript("mine.sh", "echo text", ("an argument",), {"file": b"content"})
COMPILE = CompileMpi(
    name="mine",
    source=FromSource("debian", "openmpi"),
    source_digest="digest",
    family="openmpi",
    version="4.1.4",
    prefix="/opt/mpi",
    script=RunScript("compile.sh", "make"),
    needs=(Layer("below", (SCRIPT,)),),
    tools=Layer("tools", (RunScript("tools.sh", "true"),)),
)
STEPS = {
    RunScript: SCRIPT,
    UnpackConda: UnpackConda(CONDA, "/opt/conda"),
    UnpackWheels: UnpackWheels(WHEELS, "/opt/wheels"),
    CompileMpi: COMPILE,
}
COMMANDS = {
    RunScript: ["mine.sh 'an argument'"],
    UnpackConda: ["apt.sh", "fetch-and-unpack.sh unpack-conda.sh /opt/conda"],
    UnpackWheels: ["apt.sh", "fetch-and-unpack.sh unpack-wheels.sh /opt/wheels"],
    CompileMpi: ["tools.sh", "unpack-source.sh", "compile.sh", "remove.sh"],
}
CHANGES = {
    RunScript: [
        {"text": "echo other"},
        {"arguments": ()},
        {"files": {"file": b"other"}},
        {"files": {"other": b"content"}},
    ],
    UnpackConda: [
        {"prefix": "/other"},
        {"packages": replace(CONDA, files={"linux-64/mpi-1-0.conda": "other"})},
        {"packages": replace(CONDA, rattler="other")},
        {"script": SCRIPT},
        {"packages": replace(CONDA, unpacker=b"other")},
    ],
    UnpackWheels: [
        {"prefix": "/other"},
        {"packages": replace(WHEELS, requirements=("wheel==2",))},
        {"script": SCRIPT},
        {"packages": replace(WHEELS, unpacker=b"other")},
    ],
    CompileMpi: [
        {"source_digest": "other"},
        {"script": RunScript("compile.sh", "make other")},
        {"needs": ()},
        {"tools": Layer("tools", ())},
    ],
}
every_step_type = pytest.mark.parametrize("kind", typing.get_args(Step))


def tag(*steps):
    return tag_for([Layer("test", steps)], "base", PLATFORM)


def context(*steps):
    return dockerfile_context("base", [Layer("test", steps)], "title", "tag", [])


def commands(files):
    lines = files["Dockerfile"].decode().splitlines()
    return [line.removeprefix("RUN sh -e /run/build/") for line in lines if line.startswith("RUN")]


@every_step_type
def test_every_step_type_reaches_the_dockerfile(kind):
    files = context(STEPS[kind])
    for number, (found, wanted) in enumerate(zip(commands(files), COMMANDS[kind], strict=True), 1):
        assert found.startswith(wanted)
        assert files[f"steps/{number:02}/{wanted.split()[0]}"]


@every_step_type
def test_every_step_type_reaches_the_tag_with_its_content(kind):
    changed = [tag(replace(STEPS[kind], **change)) for change in CHANGES[kind]]
    tags = [tag(), tag(STEPS[kind]), *changed]
    assert len(set(tags)) == len(tags)


def test_a_tag_depends_on_the_order_the_variables_and_all_below():
    one, other = Layer("test", (SCRIPT,)), Layer("test", (COMPILE,))
    stacks = [[one], [one, other], [other, one], [replace(one, variables={"A": "1"})]]
    tags = [tag_for(stack, base, PLATFORM) for stack in stacks for base in ("a", "b")]
    assert len(set(tags)) == len(tags)


def test_a_tag_does_not_depend_on_where_things_are_fetched():
    assert tag(replace(COMPILE, source=FromSource("folder", "/elsewhere"))) == tag(COMPILE)


def test_the_dockerfile_gets_each_steps_files_and_not_the_users_mirror(monkeypatch):
    monkeypatch.setenv("MPI_MATRIX_CONDA_CHANNEL", "https://me:secret@mirror.invalid")
    files = context(*STEPS.values())
    by_name = {name.rpartition("/")[2]: content for name, content in files.items()}
    assert (by_name["mine.sh"], by_name["file"]) == (b"echo text", b"content")
    request = json.loads(by_name["packages.json"])
    assert (request["prefix"], request["packages"]) == ("/opt/conda", CONDA.files)
    assert not any(b"secret" in content for content in files.values())
    with tarfile.open(fileobj=io.BytesIO(by_name["source.tar"])) as source:
        assert source.extractfile("debian").read() == b"openmpi"


def test_the_links_that_packages_lack_are_steps_too():
    steps = prefix_steps(replace(WHEELS, links={"lib/a.so": "a.so.1"}), "/p")
    assert commands(context(*steps))[-1].startswith("link.sh /p/lib/a.so a.so.1")


def test_the_dockerfiles_unpacker_keeps_a_wheels_libraries_and_commands(here):
    (here / "unpack.py").write_bytes(context(STEPS[UnpackWheels])["steps/02/unpack.py"])
    command = zipfile.ZipInfo("w-1.data/scripts/mpicc")
    command.external_attr = 0o100755 << 16
    with zipfile.ZipFile(here / "w-1.whl", "w") as wheel:
        wheel.writestr("w-1.data/data/lib/libmpi.so", "library")
        wheel.writestr(command, "#!/bin/sh\necho compiled")
    subprocess.run([sys.executable, "-IS", here / "unpack.py", here, here / "p"], check=True)
    assert (here / "p/lib/libmpi.so").read_text() == "library"
    assert subprocess.check_output([here / "p/bin/mpicc"]) == b"compiled\n"


@pytest.mark.parametrize("packages", [(), ("hello",)])
@pytest.mark.parametrize("script", ["", "criu.sh"])
@pytest.mark.parametrize("helpers", [(), ("criu-preload.c",)])
def test_a_part_keeps_its_packages_script_and_helpers(packages, script, helpers):
    steps = part_layer(ImagePart("part", packages, script, helpers)).steps
    assert [word for s in steps if s.name == "apt.sh" for word in s.arguments] == list(packages)
    assert ("criu.sh" in [step.name for step in steps]) == bool(script)
    assert [name for s in steps if s.name != "apt.sh" for name in s.files] == list(helpers)


def emulated_python_layers(origin, distribution=DEFAULT_DISTRIBUTION):
    planner = ImagePlanner(PackageResolver(CondaForge(PLATFORM, "", None)), distribution)
    s390x = Architecture(
        "s390x", "linux/s390x", "s390x-linux-gnu", "s390x", "qemu-s390x", "big", "s390x", 8
    )
    request = ImageRequest(Build("openmpi", "4.1.4", origin), Language.PYTHON, foreign=s390x)
    return planner.design(request).layers


def test_an_emulated_source_build_is_compiled_for_both_architectures(monkeypatch):
    monkeypatch.setattr(network, "download", lambda url, sha256: b"a tarball")
    layers = emulated_python_layers(FromSource("debian", "openmpi", configure=("{triple}",)))
    files = dockerfile_context("base", layers, "title", "tag", [])
    native, foreign = (line for line in commands(files) if line.startswith("build-mpi.sh"))
    assert native.startswith("build-mpi.sh /opt/mpi x86_64-linux-gnu &&")
    assert foreign.startswith("build-mpi.sh /opt/s390x/mpi s390x-linux-gnu --host=s390x-linux-gnu")
    assert [files[name] for name in files if name.endswith("mpi4py.tar.gz")] == [b"a tarball"]


@pytest.mark.parametrize("fact", ["codename", "image", "python", "gcc"])
def test_the_distribution_reaches_the_tag(fact):
    def tag_on(distribution):
        layers = emulated_python_layers(Debian(("libopenmpi-dev",)), distribution)
        return tag_for(layers, official_base_identity(distribution), PLATFORM)

    assert tag_on(replace(DEFAULT_DISTRIBUTION, **{fact: "other"})) != tag_on(DEFAULT_DISTRIBUTION)
