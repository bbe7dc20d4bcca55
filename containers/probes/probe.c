/* Each rank prints what it finds around it, as "fact NAME=VALUE". The runner checks the claims.
 * Only the oldest, plainest MPI calls are used, so that an MPI bug does not fail a proof. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifdef OPEN_MPI
/* A component's name follows the name of its kind, which has 32 bytes, and three numbers. */
static const char *component_name(const void *holder, size_t size, const char *of_kind)
{
    char kind[32] = "";
    const char *found = memmem(holder, size, strcpy(kind, of_kind), sizeof kind);
    return found ? found + sizeof kind + 3 * sizeof(int) : "unknown";
}
#endif

#include "storage.h"
#include "transport.h"

#ifdef __clang__
#define COMPILER __VERSION__
#else
#define COMPILER "gcc " __VERSION__
#endif

static void report_library(void)
{
    static char line[16384];
    int length;
#if MPI_VERSION >= 3
    MPI_Get_library_version(line, &length);
#elif defined(OPEN_MPI)
    length = sprintf(line, "Open MPI v%d.%d.%d", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                     OMPI_RELEASE_VERSION);
#elif defined(MPICH2_VERSION)
    length = sprintf(line, "MPICH Version: %s", MPICH2_VERSION);
#elif defined(LAM_MPI)
    length = sprintf(line, "LAM v%d.%d.%d", LAM_MAJOR_VERSION, LAM_MINOR_VERSION,
                     LAM_RELEASE_VERSION);
#else
    length = 0;
#endif
    for (int i = 0; i < length; i++)
        if (line[i] == '\n' || line[i] == '\t')
            line[i] = ' ';
    printf("fact library=%s\n", line);

    FILE *maps = fopen("/proc/self/maps", "r");
    while (maps && fgets(line, sizeof line, maps))
        if (strstr(line, "/libmpi.so") || strstr(line, "/libmpich.so") ||
            strstr(line, "/liblam.so")) {
            printf("fact library_file=%s", strchr(line, '/'));
            break;
        }
}

static void report_node(void)
{
    char name[MPI_MAX_PROCESSOR_NAME + 1] = "", network[64] = "", boot[64];
    int length;
    FILE *kernel = fopen("/proc/sys/kernel/random/boot_id", "r");
    if (kernel && fgets(boot, sizeof boot, kernel))
        printf("fact boot=%s", boot);
    MPI_Get_processor_name(name, &length);
    printf("fact node=%s\n", name);
    if (readlink("/proc/self/ns/net", network, sizeof network - 1) > 0)
        printf("fact network=%s\n", network);
}

static void report_folder(int rank)
{
    if (rank == 0)
        close(open("made-by-rank-0", O_WRONLY | O_CREAT, 0644));
    MPI_Barrier(MPI_COMM_WORLD);
    printf("fact shared_folder=%s\n", access("made-by-rank-0", F_OK) ? "no" : "yes");
}

static unsigned long long birth(void)
{
    unsigned long long ticks = 0;
    FILE *about = fopen("/proc/self/stat", "r");
    for (int field = 1; field < 22; field++)
        fscanf(about, "%*s");
    fscanf(about, "%llu", &ticks);
    fclose(about);
    return ticks;
}

/* The rest of the probe then runs in the restored job. */
static void report_restore(void)
{
    unsigned long long before = birth();
    MPI_Barrier(MPI_COMM_WORLD);
    puts("ready for the checkpoint");
    for (int waited = 0; waited < 1000 && birth() == before; waited++)
        usleep(10000);
    printf("fact new_process=%s\n", birth() == before ? "no" : "yes");
}

static int asked(const char *what, char **arguments)
{
    while (*++arguments)
        if (!strcmp(*arguments, what))
            return 1;
    return 0;
}

int main(int argc, char **argv)
{
    int rank, size, one = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("fact rank=%d\nfact size=%d\nfact compiler=%s\n", rank, size, COMPILER);
    printf("fact byte_order=%s\n", *(volatile char *)&one ? "little" : "big");
    if (asked("checkpoint", argv))
        report_restore();
    report_library();
    report_node();
    report_folder(rank);
    report_mount();
    if (asked("storage", argv))
        report_locks(rank, size);
    if (asked("io", argv))
        report_io(rank);
    if (asked("transport", argv))
        report_transport(rank, size);
    MPI_Finalize();
    return 0;
}
