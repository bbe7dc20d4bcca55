/* Part of observe.c: notes which library runs, and what it uses from the start to the end of MPI. */

#include <inttypes.h>

enum { LONGEST_LIBRARY_VERSION = 16384 };

static long long private_kibibytes(void)
{
    char text[128] = "";
    long long resident, mapped;
    int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    long length = read(fd, text, sizeof text - 1);
    close(fd);
    if (length <= 0 || sscanf(text, "%*s %lld %lld", &resident, &mapped) != 2)
        return -1;
    return (resident - mapped) * (getpagesize() / 1024);
}

static void note_library_file(void)
{
    char line[PATH_MAX + 128];
    /* The `mpi` checker has a PMPI_Init of its own. */
    uintptr_t start, end, address = (uintptr_t)next_symbol("PMPI_Get_version");
    FILE *maps = fopen("/proc/self/maps", "re");
    while (maps && fgets(line, sizeof line, maps))
        if (sscanf(line, "%" SCNxPTR "-%" SCNxPTR, &start, &end) == 2 && start <= address &&
            address < end && strchr(line, '/'))
            note("library-file", 0, strchr(line, '/'));
    if (maps)
        fclose(maps);
}

/* The standard allows both questions before MPI_Init, in which another MPI's program may crash. */
static void note_library(void)
{
    static char text[LONGEST_LIBRARY_VERSION];
    int (*library)(char *, int *) = next_symbol("PMPI_Get_library_version");
    int (*standard)(int *, int *) = next_symbol("PMPI_Get_version");
    int length, major, minor;
    note_library_file();
    if (library && library(text, &length) == 0) {
        int ends_a_line = *text && text[strlen(text) - 1] == '\n';
        for (char *end = strchr(text, '\n'); end; end = strchr(end, '\n'))
            *end = ' ';
        note("library", ends_a_line, text);
    }
    if (standard && standard(&major, &minor) == 0) {
        snprintf(text, sizeof text, "%d.%d", major, minor);
        note("standard", 0, text);
    }
}

/* Returns the status that it is given, which is that of the call that started MPI. */
static int note_running(int status)
{
    int cause = errno;
    if (status == 0)
        note("running", private_kibibytes(), "");
    errno = cause;
    return status;
}
