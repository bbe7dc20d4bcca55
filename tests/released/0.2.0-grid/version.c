/* Prints a line that differs between releases. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, major, minor;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Get_version(&major, &minor);
    if (rank == 0) printf("standard %d\n", major);
    MPI_Finalize();
    return 0;
}
