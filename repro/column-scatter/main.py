"""The same scatter of a matrix's columns as main.c, with mpi4py and numpy."""

import sys

import numpy
from mpi4py import MPI

ROWS = 4
world = MPI.COMM_WORLD
rows, columns = numpy.indices((ROWS, world.size), dtype=numpy.intc)
matrix = (0x12345678 + 0x100 * rows + columns).astype(numpy.intc)

strided = MPI.INT.Create_vector(ROWS, 1, world.size)
one_column = strided.Create_resized(0, matrix.itemsize).Commit()
got = numpy.zeros(ROWS, dtype=numpy.intc)
world.Scatter([matrix, 1, one_column] if world.rank == 0 else None, [got, MPI.INT])
one_column.Free()
strided.Free()

expected = matrix[:, world.rank]
for row, (wanted, found) in enumerate(zip(expected, got, strict=True)):
    print(
        "WRONG: " * bool(wanted != found) + f"row {row}: expected {wanted:#010x}, got {found:#010x}"
    )
sys.exit(int((got != expected).any()))
