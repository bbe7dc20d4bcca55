// Shows that C++ compiles, links and runs, so that a fault of the toolchain is not the program's.
#include <iostream>
#include <mpi.h>

int main(int argc, char **argv)
{
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    std::cout << "fact size=" << size << "\nfact compiler=C++ " << __VERSION__ << std::endl;
    MPI_Finalize();
    return 0;
}
