/* Part of observe.c: has the process that calls MPI_Init watched, whatever started it.
 *
 * - The watcher has started it. Nothing is left to do.
 * - A wrapper within a rank has. It notes "member" among the rank's events, and gets events of its
 *   own, as in-NAME-PID. A tracer or the wrapper, which has this library too, tells how it ended.
 * - A process that is in MPI itself has, or one that took the launcher's variables from it. It notes
 *   "helper", and is no rank.
 * - A script has, with no launcher. The runner's announcer opens a launch for it, and answers with
 *   the folder of that launch's records.
 */
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

static void note_failure(int status, void *unused);

static char *announcer;
static const char *tracers_duties; /* see containers/helpers/tracer.h */
static pid_t watched, in_mpi;
static int has_a_rank;
static void *in_the_library;
static off_t printed_before[2];
static pid_t (*real_wait4)(pid_t, int *, int, struct rusage *);
static int (*real_kill)(pid_t, int), (*real_raise)(int);

static void note_event(pid_t process, int flags, const char *kind, int number, const char *text)
{
    char path[PATH_MAX];
    if (!records || !own_name)
        return;
    if (process == watched)
        snprintf(path, sizeof path, "%s/%s.events", records, own_name);
    else
        snprintf(path, sizeof path, "%s/in-%s-%d.events", records, own_name, process);
    append_note(path, flags, kind, number, text);
}

/* The caller tells whether the MPI ended the process, whatever was printed, and wherever to. */
static void note_leaving(int status)
{
    if (in_mpi == getpid())
        note("leaving", status & 0xff, status ? caller_of_abort(module_of(in_the_library)) : "");
}

/* No keeper sees output that a wrapper or a script has sent to a file. */
static void note_complaint_in(int fd, off_t start)
{
    char path[32], line[512];
    struct stat about;
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    FILE *file = fstat(fd, &about) || !S_ISREG(about.st_mode) ? NULL : fopen(path, "re");
    if (!file)
        return;
    fseeko(file, start, SEEK_SET);
    for (int begins_a_line = 1; fgets(line, sizeof line, file); begins_a_line = !!strchr(line, '\n'))
        if (begins_a_line && !strncmp(line + strspn(line, " \t"), "WRONG:", 6)) {
            note("complaint", 0, line);
            break;
        }
    fclose(file);
}

static off_t size_of(int fd)
{
    struct stat about;
    return fstat(fd, &about) ? 0 : about.st_size;
}

static void on_orderly_exit(int status, void *unused)
{
    if (in_mpi == getpid() && !status && !isatty(1)) {
        void (*flush_fortran)(int *) = dlsym(RTLD_DEFAULT, "_gfortran_flush_i4");
        if (flush_fortran)
            flush_fortran(NULL);
        fflush(stdout);
        note_complaint_in(1, printed_before[0]);
        note_complaint_in(2, printed_before[1]);
    }
    note_leaving(status);
}

void _exit(int status)
{
    note_failure(status, NULL);
    note_leaving(status);
    _Exit(status);
}

/* Nobody else can see who sent this signal. */
static void note_if_it_kills_itself(pid_t process, int number)
{
    if (number == SIGKILL && process == getpid() && process == in_mpi)
        note_event(process, 0, "signal", number, "");
}

int kill(pid_t process, int number)
{
    note_if_it_kills_itself(process, number);
    if (!real_kill)
        real_kill = next_symbol("kill");
    return real_kill(process, number);
}

int raise(int number)
{
    note_if_it_kills_itself(getpid(), number);
    if (!real_raise)
        real_raise = next_symbol("raise");
    return real_raise(number);
}

static void note_childs_status(pid_t child, int status)
{
    static int fault; /* a debugger stops at it, and then kills the program */
    int number = WIFSTOPPED(status) ? WSTOPSIG(status) : WTERMSIG(status);
    int is_a_fault = number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL ||
                     number == SIGABRT;
    if (WIFSTOPPED(status) && is_a_fault)
        fault = number;
    if (WIFEXITED(status))
        note_event(child, 0, "exit", WEXITSTATUS(status), "");
    else if (WIFSIGNALED(status) && number == SIGKILL && fault)
        note_event(child, 0, "signal", fault, "");
    else if (WIFSIGNALED(status))
        note_event(child, 0, "signal", number, is_a_fault ? "" : "unsigned");
}

pid_t wait4(pid_t which, int *status, int options, struct rusage *usage)
{
    int own;
    if (!real_wait4)
        real_wait4 = next_symbol("wait4");
    pid_t child = real_wait4(which, status ? status : &own, options, usage);
    if (child > 0 && child != watched)
        note_childs_status(child, status ? *status : own);
    return child;
}

pid_t wait3(int *status, int options, struct rusage *usage) { return wait4(-1, status, options, usage); }
pid_t waitpid(pid_t which, int *status, int options) { return wait4(which, status, options, NULL); }
pid_t wait(int *status) { return wait4(-1, status, 0, NULL); }

/* Reads a number from /proc/PID/status with a format for sscanf. */
static int status_of(pid_t process, const char *format)
{
    char line[128];
    int value = 0;
    snprintf(line, sizeof line, "/proc/%d/status", process);
    FILE *file = fopen(line, "re");
    while (file && fgets(line, sizeof line, file))
        sscanf(line, format, &value);
    if (file)
        fclose(file);
    return value;
}

static int is_traced(void)
{
    return status_of(getpid(), "TracerPid: %d");
}

static int descends_from_mpi(void)
{
    char path[PATH_MAX];
    for (pid_t above = getppid(); above > 1; above = status_of(above, "PPid: %d")) {
        snprintf(path, sizeof path, "%s/%s.%d.calls", records, own_name, above);
        if (!access(path, F_OK))
            return 1;
        if (above == watched)
            break;
    }
    return 0;
}

/* LeakSanitizer traces the program when that exits, and a process can have only one tracer. So the
 * program goes on in a child, and what we trace is its wrapper. A sanitizer prints stacks itself. */
static void leave_our_tracer(void)
{
    int status = 0;
    pid_t program = fork();
    if (program == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (program <= 0)
        return;
    signal(SIGUSR1, SIG_IGN);
    signal(SIGUSR2, SIG_IGN);
    while (waitpid(program, &status, 0) < 0 && errno == EINTR)
        continue;
    _Exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static void prepare_to_be_watched(void)
{
    const char *pid = getenv("MPI_MATRIX_PID"), *on_crash = getenv("MPI_MATRIX_ON_CRASH");
    announcer = copy_of_variable("MPI_MATRIX_ANNOUNCER");
    real_wait4 = next_symbol("wait4");
    real_kill = next_symbol("kill");
    real_raise = next_symbol("raise");
    if (!records || !pid)
        return;
    watched = atoi(pid);
    tracers_duties = on_crash && !strcmp(on_crash, "trace") ? "3" : "2";
    char *variables = strdupa(rank_variables), *rest;
    for (char *each = strtok_r(variables, ",", &rest); each; each = strtok_r(NULL, ",", &rest))
        has_a_rank |= getenv(each) != NULL;
    if (watched == getpid() && has_a_leak_check() && is_traced())
        leave_our_tracer();
}

__attribute__((destructor)) static void note_unseen_use(void)
{
    if (watched && !in_mpi && uses_mpi_unseen())
        note_event(watched, 0, "unseen", getpid(), "");
}

/* Runs a command of ours, and returns the length of what it prints. */
static ssize_t ask(char **words, char *answer, size_t size)
{
    char *nothing[] = {NULL};
    int ends[2];
    pid_t child;
    ssize_t length = 0;
    posix_spawn_file_actions_t actions;
    if (pipe2(ends, O_CLOEXEC))
        return 0;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], 1);
    int failed = posix_spawn(&child, words[0], &actions, NULL, words, nothing);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    while (!failed && (length = read(ends[0], answer, size)) < 0 && errno == EINTR)
        continue;
    close(ends[0]);
    if (!failed)
        waitpid(child, NULL, 0);
    return length;
}

/* By these, Open MPI would take a singleton for a task of Slurm or PBS, which we only stand in for. */
static void hide_the_scheduler(void)
{
    if (!getenv("MPI_MATRIX_BATCH"))
        return;
    unsetenv("SLURM_JOBID");
    unsetenv("SLURM_NODELIST");
    unsetenv("PBS_ENVIRONMENT");
}

static void have_myself_watched(void)
{
    static char answer[PATH_MAX];
    char pid[16], name[256];
    void *frame;
    if (in_mpi == getpid())
        return;
    snprintf(pid, sizeof pid, "%d", getpid());
    if (!records) {
        char *words[] = {announcer, pid, has_a_leak_check() ? "untraced" : "traced", NULL};
        if (!announcer || ask(words, answer, sizeof answer - 1) <= 0)
            return;
        hide_the_scheduler();
        records = answer;
        own_name = "0";
        watched = getpid();
    } else if (watched != getpid() && (!has_a_rank || descends_from_mpi())) {
        note_event(watched, 0, "helper", getpid(), "");
    } else if (watched != getpid()) {
        char *words[] = {watcher, records, "trace", name, pid, (char *)tracers_duties, NULL};
        snprintf(name, sizeof name, "in-%s-%s", own_name, pid);
        note_event(getpid(), O_CREAT, "joined", 0, "");
        note_event(watched, 0, "member", getpid(), "");
        if (!has_a_leak_check() && !is_traced())
            ask(words, answer, 1);
    }
    in_mpi = getpid();
    in_the_library = next_symbol("PMPI_Abort");
    backtrace(&frame, 1); /* its first call loads a library, which a signal handler must not do */
    printed_before[0] = size_of(1);
    printed_before[1] = size_of(2);
    on_exit(on_orderly_exit, NULL);
}
