#include "mpitest.h"

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
#ifdef STRAY
    puts("something else");
#endif
    int status = argc > 1 ? atoi(argv[1]) : 0;
    say_and_end(getenv("SKIP") ? "Test Skipped" : " No Errors");
    return status;
}
