/* The C library that the rank has loaded tells the distribution, under emulation too. */
#include <gnu/libc-version.h>

static void report_distribution(int rank, int size)
{
    printf("fact glibc=%s\n", gnu_get_libc_version());
}
