import subprocess
import tarfile
import tempfile

import pytest

from matrix.core.errors import UsageError
from matrix.core.model.build import Build, Conda
from matrix.core.model.host import Layout
from matrix.images.layers import write_inputs
from matrix.inputs.builds import catalogue, select, with_content
from matrix.inputs.grids import load_matrix_file
from matrix.platforms.families import FAMILIES

OPEN_MPI = "https://download.open-mpi.org/release/open-mpi"
MPICH = "https://www.mpich.org/static/downloads"


def defined(here, table):
    (here / "matrix.toml").write_text(f"[build.mine]\n{table}")
    (build,) = select("mine", load_matrix_file().builds)
    return with_content(build)


@pytest.mark.parametrize(
    ("release", "address"),
    [
        ("openmpi-1.4.2", f"{OPEN_MPI}/v1.4/openmpi-1.4.2.tar.bz2"),
        ("openmpi-1.8.0", f"{OPEN_MPI}/v1.8/openmpi-1.8.tar.bz2"),
        ("openmpi-1.10.0", f"{OPEN_MPI}/v1.10/openmpi-1.10.0.tar.bz2"),
        ("mpich-4.1.0", f"{MPICH}/4.1/mpich-4.1.tar.gz"),
        ("mpich-4.2.0", f"{MPICH}/4.2.0/mpich-4.2.0.tar.gz"),
        ("mpich2-1.3.2p1", f"{MPICH}/1.3.2p1/mpich2-1.3.2p1.tar.gz"),
    ],
)
def test_a_release_has_its_upstream_address(here, release, address):
    assert defined(here, f'release = "{release}"\nsha256 = "{"a" * 64}"').origin.location == address


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('release = "openmpi-4.1.6"', "needs both release and sha256"),
        ('release = "4.1.6"\nsha256 = "' + "a" * 64 + '"', "a release such as"),
        ('debian = "openmip"', "nearest is 'openmpi'"),
        ('debian = "mpich"\nsource = "."', "give one of"),
        ('debian = "mpich"\npatches = "gone.patch"', "gone.patch does not exist"),
        ('debian = "mpich"\npackages = "-oX=1"', "not the name of a Debian package"),
        ('source = "."', "cannot tell which MPI"),
        ('debain = "mpich"', "nearest is 'debian'"),
    ],
)
def test_a_bad_definition_names_its_fault(here, table, message):
    with pytest.raises(UsageError, match=message):
        defined(here, table)


def test_a_checkout_counts_with_its_edits_and_without_what_git_ignores(here):
    (tree := here / "ompi").mkdir()
    (tree / "VERSION").write_text("# the version\nmajor=5\nminor=1\nrelease=0\n")
    (tree / ".gitignore").write_text("*.o\n")
    subprocess.run(["git", "init", "-q", tree], check=True)
    first = defined(here, 'source = "ompi"')
    (tree / "junk.o").touch()
    assert defined(here, 'source = "ompi"') == first
    (tree / "fix.c").touch()
    (edited,) = map(with_content, select(f"mine={tree}", catalogue()))
    assert edited.id == first.id == "openmpi-5.1.0-mine"
    assert edited.origin.content != first.origin.content
    with tempfile.TemporaryFile() as out:
        write_inputs(edited.origin, out)
        with tarfile.open(fileobj=out) as inputs:
            assert inputs.getnames() == ["source/.gitignore", "source/VERSION", "source/fix.c"]


def test_no_pattern_starts_the_catalogues_long_compile():
    assert "hetero" not in {build.suffix for build in select("all", catalogue())}
    assert select("openmpi-4.1.4-hetero", catalogue())[0].heterogeneous


def test_open_mpi_1_gets_no_flag_that_it_would_take_for_the_program():
    old = Build("openmpi", "1.4.2", Conda())
    command = FAMILIES["openmpi"].launcher(old, "/p", Layout(("node0", "node1"), (None, None)))
    assert {word for word in command if word[0] == "-"} == {"--mca", "--host", "-n"}
