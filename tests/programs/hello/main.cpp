#include <iostream>
#include <mpi.h>
#include <vector>

int main()
{
    std::vector<int> n(3);
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &n[0]);
    MPI_Comm_size(MPI_COMM_WORLD, &n[1]);
    MPI_Allreduce(&n[0], &n[2], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    std::cout << "hello from " << n[0] << " of " << n[1] << ", sum " << n[2] << std::endl;
    return MPI_Finalize();
}
