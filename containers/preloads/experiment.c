/* Preloaded for a noise run only. It changes what a program's results must not depend on: its
 * clocks, its date, its addresses, and the order in which the ranks' messages arrive.
 *
 * MPI_MATRIX_EXPERIMENT is one of the names in matrix/core/protocol/comparison.py. The MPI's own
 * libraries keep the true clocks, so that their timeouts hold.
 */
#include "next.h"

#include <fnmatch.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/times.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000LL
#define REAL(name) ({ static __typeof__(name) *real; real ? real : (real = next_symbol(#name)); })
#define PROGRAM_CALLS is_the_programs(__builtin_return_address(0))

static enum { NONE, SLOW, REVERSED, FAST } experiment;

/* The MPI with its helpers, the allocators, and the libraries of ours that write records. */
static const char *const TRUE_CLOCKS[] = {
    "libmpi*", "libpmpi*", "libmca*", "mca_*", "libopen-*", "libpmi*", "libprrte*", "liblam*",
    "libevent*", "libuc[cmpst]*", "libfabric*", "*-fi.so*", "libpsm*", "libibverbs*", "librdmacm*",
    "libhwloc*", "lib?san.*", "lib*malloc*", "observe.so", "buffers.so",
};

static int is_the_programs(const void *caller)
{
    /* dladdr is slow, and a progress loop reads the clock all the time. */
    enum { REMEMBERED = 61 };
    static __thread struct { const void *caller; int answer; } known[REMEMBERED];
    size_t slot = (uintptr_t)caller % REMEMBERED;
    Dl_info module;
    if (!experiment)
        return 0;
    if (known[slot].caller == caller)
        return known[slot].answer;
    const char *name = dladdr(caller, &module) && module.dli_fname ? basename(module.dli_fname) : "";
    int answer = 1;
    for (size_t i = 0; i < sizeof TRUE_CLOCKS / sizeof *TRUE_CLOCKS; i++)
        answer = answer && fnmatch(TRUE_CLOCKS[i], name, 0);
    known[slot].caller = caller;
    return known[slot].answer = answer;
}

/* Clocks */

enum source { CALENDAR, UPTIME, CPU, USER, SYSTEM, CHILDREN_USER, CHILDREN_SYSTEM, SOURCES };

/* Each source's latest reading, in nanoseconds. */
static struct { int64_t real, shown; } latest[SOURCES];
static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

/* The pace is uneven, so that the ratio of two times changes too. The fast clock also leaps at each
 * reading, so that an interval of no length shows at any precision. */
static int64_t scaled(int64_t interval)
{
    static unsigned short seed[3];
    seed[0] ^= experiment;
    double chance = erand48(seed);
    if (experiment == FAST)
        return 30 * interval + SECOND * (1 + chance);
    return interval * (1 + 3 * chance) / 16;
}

static int64_t shown(enum source source, int64_t real)
{
    /* Every field of a date changes: the year, the month, the days, the hour and so on. */
    const int64_t shift = (((400LL * 24 + 11) * 60 + 17) * 60 + 13) * experiment * SECOND;
    int is_held = pthread_mutex_lock(&lock) == 0; /* not if a signal handler came in between */
    if (!latest[source].real && source <= UPTIME) {
        latest[source].real = real;
        latest[source].shown = real + (source == CALENDAR ? shift : 0);
    }
    latest[source].shown += scaled(real > latest[source].real ? real - latest[source].real : 0);
    latest[source].real = real;
    int64_t value = latest[source].shown;
    if (is_held)
        pthread_mutex_unlock(&lock);
    return value;
}

static int64_t nanoseconds(const struct timespec *time)
{
    return time->tv_sec * SECOND + time->tv_nsec;
}

static struct timespec as_timespec(int64_t value)
{
    return (struct timespec){.tv_sec = value / SECOND, .tv_nsec = value % SECOND};
}

static int64_t true_time(clockid_t clock)
{
    struct timespec now;
    REAL(clock_gettime)(clock, &now);
    return nanoseconds(&now);
}

static enum source source_of(clockid_t clock)
{
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)
        return CALENDAR;
    if (clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID)
        return CPU;
    return UPTIME;
}

static int64_t shown_time(enum source source)
{
    const clockid_t clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID};
    return shown(source, true_time(clocks[source]));
}

static void alter(struct timeval *time, enum source source)
{
    int64_t value = shown(source, time->tv_sec * SECOND + time->tv_usec * 1000LL);
    *time = (struct timeval){.tv_sec = value / SECOND, .tv_usec = value % SECOND / 1000};
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int error = REAL(clock_gettime)(clock, now);
    if (!error && PROGRAM_CALLS)
        *now = as_timespec(shown_time(source_of(clock)));
    return error;
}

int timespec_get(struct timespec *now, int base)
{
    int found = REAL(timespec_get)(now, base);
    if (found && PROGRAM_CALLS)
        *now = as_timespec(shown_time(CALENDAR));
    return found;
}

/* It has a name of its own here, because its prototype differs between releases of glibc. */
int altered_gettimeofday(struct timeval *now, void *zone) __asm__("gettimeofday");
int altered_gettimeofday(struct timeval *now, void *zone)
{
    int error = REAL(gettimeofday)(now, zone);
    if (!error && now && PROGRAM_CALLS)
        alter(now, CALENDAR);
    return error;
}

time_t time(time_t *copy)
{
    time_t now = PROGRAM_CALLS ? shown_time(CALENDAR) / SECOND : REAL(time)(NULL);
    if (copy)
        *copy = now;
    return now;
}

clock_t clock(void)
{
    return PROGRAM_CALLS ? shown_time(CPU) / (SECOND / CLOCKS_PER_SEC) : REAL(clock)();
}

clock_t times(struct tms *used)
{
    const int64_t tick = SECOND / sysconf(_SC_CLK_TCK);
    clock_t now = REAL(times)(used);
    if (!PROGRAM_CALLS)
        return now;
    if (used) {
        used->tms_utime = shown(USER, used->tms_utime * tick) / tick;
        used->tms_stime = shown(SYSTEM, used->tms_stime * tick) / tick;
        used->tms_cutime = shown(CHILDREN_USER, used->tms_cutime * tick) / tick;
        used->tms_cstime = shown(CHILDREN_SYSTEM, used->tms_cstime * tick) / tick;
    }
    return shown_time(UPTIME) / tick;
}

int getrusage(__rusage_who_t who, struct rusage *used)
{
    int error = REAL(getrusage)(who, used);
    if (!error && PROGRAM_CALLS) {
        alter(&used->ru_utime, who == RUSAGE_CHILDREN ? CHILDREN_USER : USER);
        alter(&used->ru_stime, who == RUSAGE_CHILDREN ? CHILDREN_SYSTEM : SYSTEM);
    }
    return error;
}

/* Fortran's bindings call the profiling name from within the MPI, so the caller is not asked. */
static double wtime(void)
{
    return (experiment ? shown_time(UPTIME) : true_time(CLOCK_MONOTONIC)) / 1e9;
}
double MPI_Wtime(void) { return wtime(); }
double PMPI_Wtime(void) { return wtime(); }

/* Deadlines. A program works them out from the clock that it was shown, as Python does for every
 * sleep, and the kernel needs them on the true one. The wait keeps its length. */

static struct timespec true_deadline(const struct timespec *deadline)
{
    /* A condition variable does not tell its clock, but a date is far later than any uptime. */
    enum source source = deadline->tv_sec > 1000000000 ? CALENDAR : UPTIME;
    if (deadline->tv_sec > INT32_MAX - 1 || !latest[source].real)
        return *deadline;
    int64_t left = nanoseconds(deadline) - latest[source].shown;
    int64_t now = true_time(source == CALENDAR ? CLOCK_REALTIME : CLOCK_MONOTONIC);
    return as_timespec(now + (left > 0 ? left : 0));
}

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *end, struct timespec *left)
{
    struct timespec meant = flags & TIMER_ABSTIME && PROGRAM_CALLS ? true_deadline(end) : *end;
    return REAL(clock_nanosleep)(clock, flags, &meant, left);
}

#define WAITS_UNTIL(name, parameters, ...)                                                     \
    int name parameters                                                                        \
    {                                                                                          \
        struct timespec meant = PROGRAM_CALLS ? true_deadline(end) : *end;                     \
        return REAL(name)(__VA_ARGS__, &meant);                                                \
    }
typedef const struct timespec *deadline;
WAITS_UNTIL(sem_timedwait, (sem_t *semaphore, deadline end), semaphore)
WAITS_UNTIL(sem_clockwait, (sem_t *semaphore, clockid_t clock, deadline end), semaphore, clock)
WAITS_UNTIL(pthread_cond_clockwait,
            (pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock, deadline end),
            condition, mutex, clock)

int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, deadline end)
{
    /* Where there are two versions, dlsym may give the one for another pthread_cond_t. */
    static __typeof__(pthread_cond_timedwait) *newer;
    struct timespec meant = PROGRAM_CALLS ? true_deadline(end) : *end;
    if (!newer)
        newer = dlvsym(RTLD_NEXT, "pthread_cond_timedwait", "GLIBC_2.3.2");
    if (!newer)
        newer = REAL(pthread_cond_timedwait);
    return newer(condition, mutex, &meant);
}

/* Arrivals. Each rank is late by a time of its own, and the two slow experiments put the ranks in
 * opposite orders. Only the first few calls of each function pause. */

enum { PLACES = 4, PAUSE_MICROSECONDS = 15000 };
static int place;

static void be_late(int *pauses_left)
{
    if (place && *pauses_left > 0) {
        --*pauses_left;
        usleep(place * PAUSE_MICROSECONDS);
    }
}

/* With no mpi.h, these pass on seven words, whatever the call takes. That is harmless in every
 * calling convention that we run on. */
typedef uintptr_t word;
#define PAUSING(name, pauses_before, pauses_after)                                             \
    int name(word a, word b, word c, word d, word e, word f, word g)                           \
    {                                                                                          \
        static int before = pauses_before, after = pauses_after;                               \
        be_late(&before);                                                                      \
        int status = REAL(name)(a, b, c, d, e, f, g);                                          \
        be_late(&after);                                                                       \
        return status;                                                                         \
    }
#define BOTH_NAMES(call, ...) PAUSING(MPI_##call, __VA_ARGS__) PAUSING(PMPI_##call, __VA_ARGS__)
BOTH_NAMES(Comm_rank, 0, 2)
BOTH_NAMES(Barrier, 0, 8)
BOTH_NAMES(Send, 16, 0)
BOTH_NAMES(Ssend, 16, 0)
BOTH_NAMES(Isend, 16, 0)
BOTH_NAMES(Issend, 16, 0)
BOTH_NAMES(Win_lock, 16, 0)

/* A script hands its variables on to our watcher and our `mpiexec`, whose records need true times. */
static int is_ours(int count, char **words)
{
    const char *watcher = getenv("MPI_MATRIX_WATCHER");
    if (count > 0 && watcher && !strcmp(words[0], watcher))
        return 1;
    return count > 3 && !fnmatch("*/matrix/runner/start.py", words[3], 0);
}

__attribute__((constructor)) static void begin(int count, char **words)
{
    __attribute__((used)) static void *padding;
    const char *name = getenv("MPI_MATRIX_EXPERIMENT"), *rank = getenv("MPI_MATRIX_NAME");
    if (!name || is_ours(count, words))
        return;
    experiment = !strcmp(name, "fast-clock") ? FAST : !strcmp(name, "reversed") ? REVERSED : SLOW;
    place = (rank ? atoi(rank) : 0) % PLACES;
    if (experiment == REVERSED)
        place = PLACES - 1 - place;
    /* Emulators randomize no addresses. These move the heap and the mappings, and our variables
     * have moved the stack. */
    padding = malloc(4112 * experiment);
    mmap(NULL, 69632 * experiment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}
