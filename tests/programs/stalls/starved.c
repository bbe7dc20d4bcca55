/* A correct program. Rank 0 spins on the one processor that rank 1 needs for a long call. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

enum { BYTES = 800 << 20 };

int main(int argc, char **argv)
{
    int rank, processor = sched_getcpu(), peer = getpid(), position = 0;
    char byte = 0, *packed = malloc(BYTES);
    cpu_set_t only;
    MPI_Datatype repeated;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Type_vector(BYTES, 1, 0, MPI_CHAR, &repeated);
    MPI_Type_commit(&repeated);
    MPI_Bcast(&processor, 1, MPI_INT, 0, MPI_COMM_WORLD);
    CPU_ZERO(&only);
    CPU_SET(processor, &only);
    sched_setaffinity(0, sizeof only, &only);
    MPI_Bcast(&peer, 1, MPI_INT, 1, MPI_COMM_WORLD);
    if (rank == 0) {
        usleep(20000);
        sched_setscheduler(peer, SCHED_IDLE, &(struct sched_param){0});
    } else {
        MPI_Pack(&byte, 1, repeated, packed, BYTES, &position, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
