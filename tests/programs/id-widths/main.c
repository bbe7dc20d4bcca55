/* Fails if the ranks' process ids differ in their number of digits. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int digits = snprintf(NULL, 0, "%d", getpid()), most;
    MPI_Init(&argc, &argv);
    MPI_Allreduce(&digits, &most, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    MPI_Finalize();
    return digits != most;
}
