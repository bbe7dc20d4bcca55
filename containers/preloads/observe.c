/* Preloaded into every rank. It notes the few MPI calls that decide who is to blame for a failure,
 * and then makes each call as it was asked. No call that sends a message passes through it.
 *
 * It appends lines of "TIME KIND NUMBER [TEXT]" to NAME.PID.calls, beside the files of watch.c.
 *
 * It is compiled without mpi.h and not linked with the MPI, so that a shell or a Python that
 * inherits it loads no MPI. The family defines HANDLE, the type of its handles, and INFO_NULL.
 */
#include "next.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

/* Fortran's bindings call the profiling names, so each call is defined under both. */
#define BOTH_NAMES(call, handler, parameters, ...)                                             \
    int MPI_##call parameters { return handler(next_symbol("MPI_" #call), __VA_ARGS__); }      \
    int PMPI_##call parameters { return handler(next_symbol("PMPI_" #call), __VA_ARGS__); }

/* Copied at the start, since a program may change its environment. */
static char *watcher, *records, *own_name, *rank_variables, *first_folder;

/* It allocates nothing, since a signal handler may bring us here. */
static void append_note(const char *path, int flags, const char *kind, long long number, const char *text)
{
    char start[96];
    struct timespec now;
    int cause = errno, fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | flags, 0644);
    if (fd >= 0) {
        clock_gettime(CLOCK_REALTIME, &now);
        /* Whole numbers only: the program may have set a locale with a decimal comma. */
        int length = snprintf(start, sizeof start, "%lld.%06ld %s %lld ", (long long)now.tv_sec,
                              (long)now.tv_nsec / 1000, kind, number);
        struct iovec line[] = {{start, length}, {(char *)text, strcspn(text, "\n")}, {"\n", 1}};
        writev(fd, line, 3);
        close(fd);
    }
    errno = cause;
}

static void note(const char *kind, long long number, const char *text)
{
    char path[PATH_MAX];
    if (!records || !own_name)
        return;
    snprintf(path, sizeof path, "%s/%s.%d.calls", records, own_name, getpid());
    append_note(path, O_CREAT, kind, number, text);
}

static char *copy_of_variable(const char *name)
{
    return getenv(name) ? strdup(getenv(name)) : NULL;
}

#include "abort.h"
#include "executable.h"
#include "watched.h"
#include "exec.h"
#include "space.h"
#include "spawn.h"
#include "usage.h"

__attribute__((constructor)) static void begin(int count, char **words)
{
    watcher = copy_of_variable("MPI_MATRIX_WATCHER");
    records = copy_of_variable("MPI_MATRIX_RECORDS");
    own_name = copy_of_variable("MPI_MATRIX_NAME");
    rank_variables = copy_of_variable("MPI_MATRIX_RANK_VARIABLES");
    first_folder = getcwd(NULL, 0);
    prepare_for_exec();
    prepare_for_failure(words);
    prepare_to_be_watched();
}

static void note_start(const char *kind)
{
    struct utsname system;
    char executable[PATH_MAX] = "";
    have_myself_watched();
    uname(&system);
    note("machine", 0, system.machine);
    if (readlink("/proc/self/exe", executable, sizeof executable - 1) > 0)
        note("executable", changed_at(executable), executable);
    note_library();
    note(kind, 0, "");
}

static int init(int (*real)(int *, char ***), int *argc, char ***argv)
{
    note_start("init");
    return note_running(real(argc, argv));
}
BOTH_NAMES(Init, init, (int *argc, char ***argv), argc, argv)

static int init_thread(int (*real)(int *, char ***, int, int *), int *argc, char ***argv, int level,
                       int *provided)
{
    note_start("init");
    return note_running(real(argc, argv, level, provided));
}
BOTH_NAMES(Init_thread, init_thread, (int *argc, char ***argv, int level, int *provided), argc, argv,
           level, provided)

int MPI_Finalize(void)
{
    note("finalize", private_kibibytes(), "");
    return ((int (*)(void))next_symbol("MPI_Finalize"))();
}

int PMPI_Finalize(void)
{
    note("finalize", private_kibibytes(), "");
    return ((int (*)(void))next_symbol("PMPI_Finalize"))();
}

/* mpi4py would take this name as a sign that the library has sessions. */
#ifdef HAS_SESSIONS
static int session_init(int (*real)(HANDLE, HANDLE, void *), HANDLE info, HANDLE errors, void *made)
{
    note_start("session");
    return note_running(real(info, errors, made));
}
BOTH_NAMES(Session_init, session_init, (HANDLE info, HANDLE errors, void *made), info, errors, made)
#endif
