import os
import time
from unittest.mock import Mock

import pytest

from matrix.images.housekeeping import Cleaning
from tests.command import NO_DAEMON

DAY = 24 * 3600


@pytest.mark.parametrize(
    ("options", "left"),
    [
        (["--older-than=7"], ["3", "5"]),
        (["--keep-size=0.0015"], ["3"]),
        (["--older-than=4", "--keep-size=1"], ["3"]),
        (["--keep-size=0", "--dry-run"], ["3", "5", "9"]),
    ],
)
def test_the_longest_unused_go_first(command, here, options, left):
    (here / "built").mkdir()
    for days in (5, 9, 3):
        (file := here / f"built/{days}").write_bytes(bytes(1_000_000))
        os.utime(file, (time.time() - days * DAY,) * 2)
    command("clean", *options, env=NO_DAEMON | {"MPI_MATRIX_CACHE": str(here)})
    assert sorted(os.listdir(here / "built")) == left


def an_image(name, days):
    made = time.time() - days * DAY
    return {"Id": name, "RepoTags": [name], "ParentId": "", "Size": 100, "Created": made}


@pytest.mark.parametrize(
    ("days", "removed", "volumes"),
    [(None, ["mpi-matrix/new:1", "mpi-matrix/old:1"], 1), (7, ["mpi-matrix/old:1"], 0)],
)
def test_only_a_whole_cleaning_takes_the_volumes(here, monkeypatch, days, removed, volumes):
    monkeypatch.setenv("MPI_MATRIX_CACHE", str(here))
    (here / "built").mkdir()
    (entry := here / "built/mpi.tar").write_bytes(b"12345")
    os.utime(entry, (time.time() - 8 * DAY,) * 2)
    daemon = Mock()
    daemon.api.images.return_value = [
        an_image("mpi-matrix/old:1", 9),
        an_image("mpi-matrix/new:1", 1),
    ]
    daemon.api.volumes.return_value = {"Volumes": [{"Name": "ccache"}]}
    cleaning = Cleaning(daemon, days, None)
    assert cleaning.clean_daemon(daemon) == []
    assert [call.args[0] for call in daemon.api.remove_image.call_args_list] == removed
    assert (daemon.api.remove_volume.call_count, cleaning.cache_bytes) == (volumes, 5)
