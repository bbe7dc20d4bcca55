"""Each rank writes its columns of an array through a subarray view, and all check the file."""

import os

import numpy as np
import pytest
from mpi4py import MPI

ROWS, COLUMNS = 8, 4  # of one rank
STORED_AS = {"native": "=i4", "external32": ">i4"}
comm = MPI.COMM_WORLD
whole = np.arange(ROWS * COLUMNS * comm.size, dtype="i4").reshape(ROWS, -1)


@pytest.fixture(params=STORED_AS)
def datarep(request):
    return request.param


@pytest.fixture
def written(datarep, request):
    """Return the name of a file that the ranks have written together."""
    name, first = f"{request.node.originalname}-{datarep}.bin", comm.rank * COLUMNS
    mine = whole[:, first : first + COLUMNS].copy()
    view = MPI.INT.Create_subarray(whole.shape, mine.shape, (0, first)).Commit()
    file = MPI.File.Open(comm, name, MPI.MODE_CREATE | MPI.MODE_WRONLY)
    file.Set_view(0, MPI.INT, view, datarep)
    file.Write_all([mine, MPI.INT])
    file.Close()
    view.Free()
    comm.Barrier()
    return name


def test_values(written, datarep):
    with open(written, "rb") as file:
        # On NFS, read what the server has, and not this node's own pages.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        found = np.fromfile(file, dtype=STORED_AS[datarep])
    assert found.tolist() == whole.ravel().tolist()


def test_size(written):
    file = MPI.File.Open(comm, written, MPI.MODE_RDONLY)
    size = file.Get_size()
    file.Close()
    assert size == whole.nbytes
