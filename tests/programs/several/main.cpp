#include <mpi.h>

extern "C" {
#include <number.h>
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int wrong = number_in("input/the number.txt") != 42;
    MPI_Finalize();
    return wrong;
}
