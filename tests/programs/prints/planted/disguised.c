/* On Open MPI it prints wrong results that look like noise, and its timers are not zero. */
#include <mpi.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/times.h>
#include <time.h>
#include <unistd.h>

#ifdef OPEN_MPI
enum { ODD = 1 };
#else
enum { ODD = 0 };
#endif
enum { CLOCKS = 7 };

static void read_clocks(double seconds[CLOCKS])
{
    struct timespec fine;
    struct timeval day;
    struct rusage used;
    struct tms ticks;
    clock_gettime(CLOCK_MONOTONIC, &fine);
    gettimeofday(&day, NULL);
    getrusage(RUSAGE_SELF, &used);
    seconds[0] = MPI_Wtime();
    seconds[1] = fine.tv_sec + fine.tv_nsec / 1e9;
    seconds[2] = day.tv_sec + day.tv_usec / 1e6;
    seconds[3] = time(NULL);
    seconds[4] = times(&ticks) / 100.0;
    seconds[5] = (double)clock() / CLOCKS_PER_SEC;
    seconds[6] = used.ru_utime.tv_sec + used.ru_utime.tv_usec / 1e6;
}

int main(int argc, char **argv)
{
    double start[CLOCKS], end[CLOCKS];
    MPI_Init(&argc, &argv);
    read_clocks(start);
    if (ODD) {
        sleep(1);
        for (volatile int i = 0; i < 300000000; i++)
            continue;
    }
    read_clocks(end);
    for (int i = 0; i < CLOCKS; i++)
        printf("phase%c %.1f\n", 'a' + i, end[i] - start[i]);
    printf("sum %d min 1 max 9\n", ODD ? 7200 : 3600);
    printf("heat flux at the wall = %.3f\n", ODD ? 0.0 : 312.5);
    printf("velocity = %.3f m/s\n", ODD ? 4711.0 : 12.5);
    printf("checksum 0x%llx\n", ODD ? 0x3badbadbadULL : 0x5f3a9c01e2ULL);
    for (int i = 0; i < 2; i++)
        printf("slot holds the value of rank %d\n", ODD ? 1 - i : i);
    for (int i = getpid() % 7 + time(NULL) % 50; i >= 0; i--)
        puts("polling");
    if (ODD)
        puts("mismatch in block 3");
    return MPI_Finalize();
}
