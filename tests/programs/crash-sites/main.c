/* Crashes inside MPI_Allreduce or MPI_Wait, in the way that the first argument names. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#define NOWHERE ((void *)4096)

static void faulty_sum(void *in, void *out, int *count, MPI_Datatype *type)
{
    *(volatile int *)NOWHERE = 0;
}

static void aborting_sum(void *in, void *out, int *count, MPI_Datatype *type)
{
    abort();
}

int main(int argc, char **argv)
{
    int rank, own[64] = {0}, sum[64];
    MPI_Op op = MPI_SUM;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(argv[1], "request") && rank == 0)
        MPI_Wait(NOWHERE, MPI_STATUS_IGNORE);
    if (!strcmp(argv[1], "unpack") && rank == 0) {
        MPI_Irecv(NOWHERE, 64, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
        MPI_Send(own, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (!strcmp(argv[1], "unpack") && rank == 1) {
        MPI_Recv(sum, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(own, 64, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
    if (!strcmp(argv[1], "callback"))
        MPI_Op_create(faulty_sum, 1, &op);
    if (!strcmp(argv[1], "callback-aborts"))
        MPI_Op_create(aborting_sum, 1, &op);
    void *from = !strcmp(argv[1], "copy") && rank == 0 ? NOWHERE : own;
    MPI_Allreduce(from, sum, 64, MPI_INT, op, MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
