/* The last rank does what the arguments say. */
#include <mpi.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

static volatile sig_atomic_t signalled;

static void on_signal(int number) { signalled = number; }

static sigjmp_buf recovered;

static void on_fault(int number) { siglongjmp(recovered, number); }

static void recover_from_a_fault(void)
{
    signal(SIGSEGV, on_fault);
    if (!sigsetjmp(recovered, 1))
        *(volatile int *)64 = 1;
    signal(SIGSEGV, SIG_DFL);
}

/* Tells the script who its parent is, and waits for a signal. */
static void await_signal(int rank)
{
    char name[32];
    signal(SIGUSR1, on_signal);
    signal(SIGTERM, on_signal);
    FILE *file = fopen(rank ? "part.1" : "part.0", "w");
    fprintf(file, "%d\n", getppid());
    fclose(file);
    sprintf(name, "ready.%d", rank);
    rename(rank ? "part.1" : "part.0", name);
    while (!signalled)
        usleep(10000);
}

static void survive(int is_last)
{
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Barrier(MPI_COMM_WORLD);
    if (is_last)
        raise(SIGKILL);
    MPI_Barrier(MPI_COMM_WORLD);
#ifdef MPIX_ERR_PROC_FAILED
    MPI_Comm rest;
    MPIX_Comm_shrink(MPI_COMM_WORLD, &rest);
#endif
}

int main(int argc, char **argv)
{
    int rank, size;
    const char *how = argv[1];
    if (!strcmp(how, "early"))
        return 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int is_last = rank == size - 1;
    if (!strcmp(how, "signal")) {
        await_signal(rank);
        if (signalled == SIGTERM && getenv("OMPI_COMM_WORLD_RANK"))
            pause();
        how = argv[argc - 1];
    }
    if (!strcmp(how, "recover")) {
        recover_from_a_fault();
        how = argv[argc - 1];
    }
    if (!strcmp(how, "survive"))
        survive(is_last);
    if (!strcmp(how, "hang"))
        MPI_Recv(&rank, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (is_last && !strcmp(how, "crash"))
        *(volatile int *)0 = 1;
    if (is_last && !strcmp(how, "kill"))
        raise(SIGKILL);
    if (is_last && !strcmp(how, "leak"))
        printf("%d\n", malloc(99) != NULL);
    if (is_last && !strcmp(how, "assertion")) {
        puts("Assertion failed in file src/mpi/halo.c at line 3: count > 0");
        exit(1);
    }
    for (int line = 0; is_last && !strcmp(how, "wrong") && line < 100000; line++)
        printf("%-79s\n", line == 50000 ? "WRONG: in a flood" : "fine");
    MPI_Finalize();
    if (!strcmp(how, "skip-then-exit")) {
        sleep(is_last ? 3 : 0);
        return is_last ? 3 : 77;
    }
    return is_last && !strcmp(how, "exit") ? 3 : 0;
}
