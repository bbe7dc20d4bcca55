"""How a library's own suite asserts on verdicts."""

import pytest

from matrix import api


@pytest.mark.parametrize(("mpi", "verdict"), [("mpich-4.3.1", "wrong"), ("mpich", "pass")])
def test_an_empty_subgrid(tmp_path, mpi, verdict):
    (cell,) = api.run("cart-sub-empty", mpi=mpi, results=tmp_path)
    assert cell.verdict == verdict, f"{cell.reason}\n{cell.log.read_text()}"
