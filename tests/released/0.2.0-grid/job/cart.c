/* Drops the only dimension of a Cartesian communicator with MPI_Cart_sub. Every rank
 * must get a communicator that holds just itself. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    int me, np, bad = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &np);
    if (np != 2) {
        puts("needs 2 ranks");
        MPI_Finalize();
        return 77;
    }

    int extent = 2, wraps = 0, keep = 0, n = 0;
    MPI_Comm line, point;
    MPI_Cart_create(MPI_COMM_WORLD, 1, &extent, &wraps, 0, &line);
    MPI_Cart_sub(line, &keep, &point);
    if (point != MPI_COMM_NULL) {
        MPI_Comm_size(point, &n);
        MPI_Comm_free(&point);
    }
    if (n != 1) {
        printf("WRONG: rank %d got a communicator of %d ranks\n", me, n);
        bad = 1;
    }
    MPI_Comm_free(&line);

    fflush(stdout);
    MPI_Finalize();
    return bad;
}
