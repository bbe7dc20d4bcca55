#include "mpi.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

int MPI_Init(int *argc, char ***argv) { return MPI_SUCCESS; }
int MPI_Finalize(void) { return MPI_SUCCESS; }
int MPI_Barrier(MPI_Comm comm) { return MPI_SUCCESS; }

int MPI_Comm_rank(MPI_Comm comm, int *rank)
{
    *rank = 0;
    return MPI_SUCCESS;
}

int MPI_Comm_size(MPI_Comm comm, int *size)
{
    *size = 1;
    return MPI_SUCCESS;
}

int MPI_Get_library_version(char *version, int *length)
{
    *length = sprintf(version, "MPICH Version: %s", VERSION);
    return MPI_SUCCESS;
}

int MPI_Get_processor_name(char *name, int *length)
{
    gethostname(name, MPI_MAX_PROCESSOR_NAME);
    *length = strlen(name);
    return MPI_SUCCESS;
}

int MPI_Type_size(MPI_Datatype type, int *size)
{
    *size = sizeof(float); /* the bug */
    return MPI_SUCCESS;
}
