import numpy
from mpi4py import MPI

world, total = MPI.COMM_WORLD, numpy.zeros(1, dtype=int)
world.Allreduce(numpy.array([world.rank]), total)
print(f"hello from {world.rank} of {world.size}, sum {total[0]}")
