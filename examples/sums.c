/* Sums a field over a two-dimensional grid of ranks: over rows, over columns, over both axes and
 * over none. A solver does this to average out any set of axes. */
#include <mpi.h>
#include <stdio.h>

static const char *const names[] = {"no axis", "rows", "columns", "both axes"};

static int sum_along(MPI_Comm grid, int keep[2], int mine)
{
    MPI_Comm part;
    int sum = 0;
    MPI_Cart_sub(grid, keep, &part);
    if (part != MPI_COMM_NULL) {
        MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, part);
        MPI_Comm_free(&part);
    }
    return sum;
}

int main(int argc, char **argv)
{
    int rank, size, extents[2] = {0, 0}, wraps[2] = {0, 0}, wrong = 0;
    MPI_Comm grid;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Dims_create(size, 2, extents);
    MPI_Cart_create(MPI_COMM_WORLD, 2, extents, wraps, 0, &grid);

    for (int choice = 0; choice < 4; choice++) {
        int keep[2] = {choice / 2, choice % 2};
        int expected = (keep[0] ? extents[0] : 1) * (keep[1] ? extents[1] : 1);
        int sum = sum_along(grid, keep, 1);
        if (sum != expected) {
            printf("WRONG: the sum over %s is %d, expected %d\n", names[choice], sum, expected);
            wrong = 1;
        }
    }

    MPI_Comm_free(&grid);
    MPI_Finalize();
    return wrong;
}
