import os
import time

import pytest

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
