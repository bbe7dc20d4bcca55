import ctypes
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
if world.rank == world.size - 1:
    if sys.argv[1] == "segfault":
        ctypes.string_at(8)
    world.Recv(bytearray(1), source=0)
world.Barrier()
