import pytest

from matrix.cli.main import execute
from matrix.platforms.settings import SETTINGS
from tests.allocator_setting import Allocator
from tests.command import HELLO, MPICH

pytestmark = pytest.mark.docker


def test_one_file_and_one_table_line_give_a_setting_its_own_image_and_proof(command, monkeypatch):
    monkeypatch.setitem(SETTINGS, "allocator", Allocator())
    grid = f"[[grid]]\nrepro = '{HELLO}'\nmpi = '{MPICH}'\n"
    with_it = f"{grid}set.allocator = 'jemalloc'\n"
    overruled = f"{with_it}vars.MALLOC_CONF = 'narenas:2'\n"
    (command.folder / "matrix.toml").write_text(grid + with_it + overruled)

    # In this process, where the table has the line. One worker meets the three cells in turn.
    assert execute(["run", "--jobs=1"]) == 3
    plain, added, refuted = sorted(command.cells(), key=lambda cell: len(cell["id"]))
    assert (plain["verdict"], added["verdict"]) == ("pass", "pass")
    assert added["image"] != plain["image"]
    assert "jemalloc has three arenas" in added["provenance"]["proved"]
    assert "-ljemalloc" in added["provenance"]["compile"]
    assert "MALLOC_CONF=narenas:3" in added["provenance"]["command"]
    assert "could not prove that jemalloc has three arenas" in refuted["reason"]
