#include "mpitest.h"

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    /* A window draws a notice from some releases of Open MPI. */
    MPI_Win window;
    void *memory;
    MPI_Win_allocate(1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    MPI_Win_free(&window);
#ifdef STRAY
    puts("something else");
#endif
    int status = argc > 1 ? atoi(argv[1]) : 0;
    say_and_end(getenv("SKIP") ? "Test Skipped" : " No Errors");
    return status;
}
