/* Each rank puts a block into the rank opposite, gets it back, and adds to a counter of rank 0. */
#include <mpi.h>
#include <stdio.h>

enum { COUNT = 50000 };

int main(int argc, char **argv)
{
    static int window[COUNT + 1], mine[COUNT], back[COUNT];
    int rank, size, one = 1, wrong = 0;
    MPI_Win win;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int opposite = size - 1 - rank;
    for (int i = 0; i < COUNT; i++)
        mine[i] = rank * COUNT + i;
    MPI_Win_create(window, sizeof window, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put(mine, COUNT, MPI_INT, opposite, 0, COUNT, MPI_INT, win);
    MPI_Accumulate(&one, 1, MPI_INT, 0, COUNT, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    MPI_Get(back, COUNT, MPI_INT, opposite, 0, COUNT, MPI_INT, win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < COUNT; i++)
        wrong += back[i] != mine[i] || window[i] != opposite * COUNT + i;
    if (rank == 0 && window[COUNT] != size)
        wrong++;
    printf("rank %d found %d wrong values\n", rank, wrong);
    MPI_Win_free(&win);
    MPI_Finalize();
    return wrong != 0;
}
