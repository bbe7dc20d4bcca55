/* Packs two long doubles as "external32", and unpacks them again. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    long double sent[2] = {1, 2}, got[2] = {0, 0};
    char packed[64];
    MPI_Aint written = 0, read = 0;
    int wrong;

    MPI_Init(&argc, &argv);
    MPI_Pack_external("external32", sent, 2, MPI_LONG_DOUBLE, packed, sizeof packed, &written);
    MPI_Unpack_external("external32", packed, sizeof packed, &read, got, 2, MPI_LONG_DOUBLE);
    wrong = got[0] != sent[0] || got[1] != sent[1];
    printf("%sexpected 1 2, got %Lg %Lg, with long doubles of %d bytes\n", wrong ? "WRONG: " : "",
           got[0], got[1], (int)sizeof(long double));
    MPI_Finalize();
    return wrong;
}
