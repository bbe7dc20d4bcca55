/* Ends the way that the argument names, with no signal or error in any rank. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define IS(name) (!strcmp(argv[1], name))

/* Returns the mpiexec above this rank, which Open MPI 5 calls prterun. */
static pid_t launcher(void)
{
    char path[64], name[64];
    pid_t process = getppid(), parent;
    for (;; process = parent) {
        sprintf(path, "/proc/%d/stat", process);
        FILE *stat = fopen(path, "r");
        if (!stat || fscanf(stat, "%*d (%63[^)]) %*c %d", name, &parent) != 2)
            return getpid();
        if (!strncmp(name, "mpiexec", 7) || !strcmp(name, "prterun"))
            return process;
    }
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (IS("no-finalize") && rank == 1)
        return 0;
    if (IS("wrong-line") && rank == 1)
        puts("WRONG: expected 3, got 4");
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    if (IS("launcher-crashes") && rank == 0) {
        sleep(1);
        kill(launcher(), SIGSEGV);
        sleep(1);
    }
    return 0;
}
