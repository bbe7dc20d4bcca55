#include "mpitest.h"

void say_and_end(const char *text)
{
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0 || getenv("EVERY_RANK"))
        puts(text);
    MPI_Finalize();
}
