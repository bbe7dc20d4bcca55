/* A short MPI program. Each copy gets its own NUMBER, so that none has been compiled before. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    int size, sum, own = NUMBER;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    puts(sum == size * own ? "right" : "WRONG");
    MPI_Finalize();
    return sum != size * own;
}
