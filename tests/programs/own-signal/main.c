/* The last rank sends itself SIGTERM, which launchers also send. The argument names how. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define IS(name) (!strcmp(argv[1], name))

static void carry_on(int number)
{
}

/* A busy machine may give the launcher's child no turn until the launcher has killed it. */
static void stop_the_stand_in(void)
{
    char path[64];
    int stand_in;
    sprintf(path, "/proc/%d/stat", getppid());
    if (fscanf(fopen(path, "r"), "%*d %*s %*c %d", &stand_in) != 1 || kill(stand_in, SIGSTOP))
        MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size - 1) {
        if (IS("caught"))
            signal(SIGTERM, carry_on);
        if (IS("ignored"))
            signal(SIGTERM, SIG_IGN);
        if (IS("fatal"))
            stop_the_stand_in();
        raise(SIGTERM);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
