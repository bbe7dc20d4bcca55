/* Writes one element past its buffer. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int *values = malloc(4 * sizeof(int));
    values[3 + argc] = 1;
    free(values);
    MPI_Finalize();
    return 0;
}
