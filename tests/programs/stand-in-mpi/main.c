#include <mpi.h>

int main(int argc, char **argv)
{
    int size;
    MPI_Init(&argc, &argv);
    MPI_Type_size(MPI_DOUBLE, &size);
    MPI_Finalize();
    return size != sizeof(double);
}
