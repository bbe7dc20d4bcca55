/* Each rank prints what it finds around it, as "fact NAME=VALUE". The runner checks the claims.
 * Only the oldest, plainest MPI calls are used, so that an MPI bug does not fail a proof. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mntent.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/utsname.h>
#include <unistd.h>
#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>
#endif

#ifdef OPEN_MPI
/* A component's name follows the name of its kind, which has 32 bytes, and three numbers. */
static const char *component_name(const void *holder, size_t size, const char *of_kind)
{
    char kind[32] = "";
    const char *found = memmem(holder, size, strcpy(kind, of_kind), sizeof kind);
    return found ? found + sizeof kind + 3 * sizeof(int) : "unknown";
}
#endif

/* The driver writes this file: the cell's further steps, and STEPS, which calls each. */
#include "steps.h"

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

/* /proc/cpuinfo would be the host's under qemu, and names no processor in User-Mode Linux. */
static void report_processor(void)
{
#if defined(__x86_64__) || defined(__i386__)
    unsigned brand[13] = {0}, *part = brand, leaf;
    for (leaf = 0x80000002; leaf <= 0x80000004; leaf++, part += 4)
        __get_cpuid(leaf, part, part + 1, part + 2, part + 3);
    printf("fact processor=%s\n", (char *)brand);
#else
    if (getauxval(AT_PLATFORM))
        printf("fact processor=%s\n", (char *)getauxval(AT_PLATFORM));
#endif
}

static void report_folder(int rank)
{
    if (rank == 0)
        close(open("made-by-rank-0", O_WRONLY | O_CREAT, 0644));
    MPI_Barrier(MPI_COMM_WORLD);
    printf("fact shared_folder=%s\n", access("made-by-rank-0", F_OK) ? "no" : "yes");
}

/* The last mount on the way to the working folder is the one that holds it. */
static void report_mount(void)
{
    static char folder[4096], type[256], options[4096];
    struct mntent *mount;
    FILE *mounts = setmntent("/proc/self/mounts", "r");
    size_t longest = 0;
    if (!mounts || !getcwd(folder, sizeof folder))
        return;
    while ((mount = getmntent(mounts))) {
        size_t length = strlen(mount->mnt_dir);
        if (length >= longest && !strncmp(folder, mount->mnt_dir, length) &&
            (length == 1 || folder[length] == '/' || !folder[length])) {
            longest = length;
            snprintf(type, sizeof type, "%s", mount->mnt_type);
            snprintf(options, sizeof options, "%s", mount->mnt_opts);
        }
    }
    printf("fact file_system=%s\nfact mount=%s\n", type, options);
}

int main(int argc, char **argv)
{
    int rank, size, one = 1;
    struct utsname system;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("fact rank=%d\nfact size=%d\nfact compiler=%s\n", rank, size, COMPILER);
    printf("fact byte_order=%s\n", *(volatile char *)&one ? "little" : "big");
    uname(&system);
    printf("fact machine=%s %d\n", system.machine, (int)sizeof(void *));
    printf("fact kernel=%s\n", system.release);
    report_processor();
    report_library();
    report_node();
    report_folder(rank);
    report_mount();
    STEPS
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
