"""The base that we put together from Debian's packages, where no registry answers."""

import io
import uuid

import pytest

from matrix.engines import connect
from matrix.images import archive, transfer
from matrix.images.daemon import LABEL
from matrix.images.debian import find_index
from matrix.platforms.distribution import DEFAULT_DISTRIBUTION


def test_the_shipped_keys_vouch_for_debians_index():
    assert "\nPackage: apt\n" in find_index(DEFAULT_DISTRIBUTION.codename, "amd64")[1]


@pytest.mark.docker
@pytest.mark.parametrize("architecture", ["amd64", "arm64"])
def test_an_imported_base_has_the_platform_of_its_files(architecture):
    tag, root = f"mpi-matrix/test:{uuid.uuid4().hex}", archive.of_files({"file": b""})
    with connect("docker") as engine:
        transfer.import_root(engine.daemon, io.BytesIO(root), tag, architecture)
        image = engine.daemon.api.inspect_image(tag)
        engine.daemon.api.remove_image(tag)
    assert (image["Architecture"], image["Config"]["Labels"][LABEL]) == (architecture, "1")
