/* Holds a rank at the moment of a fatal signal, so that the runner can take its stack.
 *
 * The tracer notes the signal as the events "thread", "sent" and "fault", leaves the rank stopped
 * with the signal not yet delivered, and ends. The runner then lets the rank go on to its death.
 * The rank's and the MPI's own signal handlers run as ever.
 *
 * It also notes "ended" with the wait status, for a process that no keeper of ours waits for,
 * and "signal" for a rank that is about to die of a signal that it sent to itself.
 */
#include <dirent.h>
#include <sys/ptrace.h>

static int is_fatal(int number)
{
    return number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL ||
           number == SIGABRT;
}

static void seize_threads(pid_t program)
{
    char path[64];
    sprintf(path, "/proc/%d/task", program);
    DIR *threads = opendir(path);
    for (struct dirent *each; threads && (each = readdir(threads));)
        if (atoi(each->d_name))
            ptrace(PTRACE_SEIZE, atoi(each->d_name), 0, PTRACE_O_TRACECLONE);
}

static void hold(pid_t thread, int number)
{
    siginfo_t cause = {0};
    ptrace(PTRACE_GETSIGINFO, thread, 0, &cause);
    ptrace(PTRACE_DETACH, thread, 0, SIGSTOP);
    note("thread", thread);
    /* A faulting instruction faults again by itself; a signal that was sent must be sent again. */
    note("sent", cause.si_code <= 0);
    note("fault", number);
}

static int has_default_action(pid_t program, int number)
{
    char path[64], line[256];
    unsigned long long mask, handled = 0;
    sprintf(path, "/proc/%d/status", program);
    FILE *status = fopen(path, "r");
    if (!status)
        return 0;
    while (fgets(line, sizeof line, status))
        if (sscanf(line, "SigIgn: %llx", &mask) == 1 || sscanf(line, "SigCgt: %llx", &mask) == 1)
            handled |= mask;
    fclose(status);
    return !(handled & 1ULL << (number - 1));
}

/* After the death, a peer may fail and have the job killed before the stand-in can note it. */
static void note_if_it_ends_itself(pid_t program, pid_t thread, int number)
{
    static int was_told; /* a handler may send the launcher's signal again */
    siginfo_t cause = {0};
    ptrace(PTRACE_GETSIGINFO, thread, 0, &cause);
    if (cause.si_pid != program)
        was_told = 1;
    if (!was_told && has_default_action(program, number)) {
        shared->ends_itself = 1;
        note("signal", number);
    }
}

/* Closing its other files tells whoever waits on one of them that the tracing has begun. */
static void become_tracer(pid_t program)
{
    int status;
    pid_t thread;
    prctl(PR_SET_NAME, "watch-tracer");
    setsid();
    seize_threads(program);
    close_files_but(0, -1, -1);
    while ((thread = waitpid(-1, &status, __WALL)) > 0) {
        int number = WSTOPSIG(status), event = status >> 16;
        if (!WIFSTOPPED(status) && thread == program)
            note("ended", status);
        if (!WIFSTOPPED(status))
            continue;
        if (!event && is_fatal(number)) {
            hold(thread, number);
            break;
        }
        if (!event && shared && launchers_send(number))
            note_if_it_ends_itself(program, thread, number);
        if (event == PTRACE_EVENT_STOP && number != SIGTRAP)
            ptrace(PTRACE_LISTEN, thread, 0, 0);
        else
            ptrace(PTRACE_CONT, thread, 0, event ? 0 : number);
    }
    _exit(0);
}

/* The tracer is a grandchild, so that the program has no child that it did not start. */
static void have_myself_traced(void)
{
    int begun[2];
    char nothing;
    pid_t program = getpid();
    if (pipe(begun))
        return;
    pid_t child = fork();
    if (child == 0) {
        if (fork() == 0)
            become_tracer(program);
        _exit(0);
    }
    close(begun[1]);
    waitpid(child, NULL, 0);
    while (read(begun[0], &nothing, 1) > 0)
        continue;
    close(begun[0]);
}
