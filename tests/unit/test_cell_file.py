from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from matrix.core.errors import UsageError
from matrix.core.model.cell import Options
from matrix.core.paths import SHIPPED
from matrix.inputs.expand import expand
from matrix.inputs.grids import load_matrix_file
from matrix.lab.slurm import read_cells, write_cells
from tests.builders import BUILDS, a_cell


def test_the_shipped_cells_and_every_build_come_back_equal(tmp_path):
    project = load_matrix_file(SHIPPED / "matrix-full.toml")
    cells = expand(project.grids(), project.builds, {})
    cells += [a_cell(mpi) for mpi in BUILDS]
    write_cells(tmp_path / "cells", cells)
    assert read_cells(tmp_path / "cells") == cells


@given(st.binary(), st.binary())
def test_any_bytes_survive_in_names_contents_and_arguments(tmp_path_factory, name, content):
    text = (b"\xff" + name).decode(errors="surrogateescape")
    options = Options({"A": text}, args=(text,))
    cell = a_cell(source=f"{text}.c", content=content, options=options)
    cell = replace(cell, reproducer=replace(cell.reproducer, origin=f"/{text}.c"))
    path = tmp_path_factory.getbasetemp() / "cells"
    write_cells(path, [cell])
    assert read_cells(path) == [cell]


def test_a_reproducer_is_stored_once(tmp_path):
    source = bytes(100_000)
    write_cells(tmp_path / "cells", [a_cell(ranks=n, content=source) for n in range(1, 21)])
    assert (tmp_path / "cells").stat().st_size < 2 * len(source)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"reproducers": {}, "cells": [{}]}'])
def test_another_file_is_refused(tmp_path, text):
    (tmp_path / "cells").write_text(text)
    with pytest.raises(UsageError, match="not a file of cells"):
        read_cells(tmp_path / "cells")
