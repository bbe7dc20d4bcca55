/* Part of watch.c: follows a process that is not our child.
 *
 * At a fatal signal it notes "thread", "sent" and "fault", leaves the process stopped with the signal
 * not yet delivered, and ends. The runner takes the stack, and then lets the process go on to its
 * death. The program's and the MPI's own signal handlers run as ever.
 *
 * A parent learns of a death only after the tracer, so where no keeper is that parent, the tracer
 * reports how the process ended, and can hold the news back.
 */
#include <dirent.h>
#include <elf.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

/* A tracer's duties. With the last, the process is about to get a fault that was held before. */
enum { HOLDS_FAULTS = 1, REPORTS = 2, RESUMES = 4 };

static int is_fatal(int number)
{
    return number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL ||
           number == SIGABRT;
}

/* Returns whether the first thread is traced. */
static int seize_threads(pid_t program)
{
    char path[64];
    long options = PTRACE_O_TRACECLONE | (is_a_scripts_launcher ? PTRACE_O_TRACEEXIT | PTRACE_O_TRACESYSGOOD : 0);
    if (ptrace(PTRACE_SEIZE, program, 0, options))
        return 0;
    sprintf(path, "/proc/%d/task", program);
    DIR *threads = opendir(path);
    for (struct dirent *each; threads && (each = readdir(threads));)
        if (atoi(each->d_name))
            ptrace(PTRACE_SEIZE, atoi(each->d_name), 0, options);
    return 1;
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

/* Reads a number from /proc/PID/status with a format for sscanf. */
static unsigned long long status_of(pid_t program, const char *format)
{
    char path[64], line[256];
    unsigned long long value = 0;
    sprintf(path, "/proc/%d/status", program);
    FILE *status = fopen(path, "r");
    while (status && fgets(line, sizeof line, status))
        sscanf(line, format, &value);
    if (status)
        fclose(status);
    return value;
}

static int has_default_action(pid_t program, int number)
{
    unsigned long long handled = status_of(program, "SigIgn: %llx") | status_of(program, "SigCgt: %llx");
    return !(handled & 1ULL << (number - 1));
}

/* A handler that does not recover raises the signal again, returns to the fault, or aborts. */
static int belongs_to_the_held_fault(pid_t thread)
{
    static siginfo_t held;
    siginfo_t cause = {0};
    ptrace(PTRACE_GETSIGINFO, thread, 0, &cause);
    if (!held.si_signo)
        held = cause;
    if (status_of(thread, "SigBlk: %llx") & 1ULL << (held.si_signo - 1))
        return 1;
    return cause.si_signo == held.si_signo && (cause.si_code <= 0 || cause.si_addr == held.si_addr);
}

/* Makes an exit of the system call at which a thread stands. For a 32-bit one, SIGKILL must do. */
static void make_it_exit(pid_t thread, int status)
{
    struct user_regs_struct registers;
    struct iovec all = {&registers, sizeof registers};
    if (ptrace(PTRACE_GETREGSET, thread, NT_PRSTATUS, &all) || all.iov_len != sizeof registers)
        return;
#if defined(__x86_64__)
    registers.orig_rax = SYS_exit_group;
    registers.rdi = status;
#elif defined(__aarch64__)
    int call = SYS_exit_group;
    ptrace(PTRACE_SETREGSET, thread, NT_ARM_SYSTEM_CALL, &(struct iovec){&call, sizeof call});
    registers.regs[0] = status;
#endif
    ptrace(PTRACE_SETREGSET, thread, NT_PRSTATUS, &all);
}

/* Notes who sent a signal that ends jobs. Returns whether the runner has cut the launcher off. */
static int attend_to_signal(pid_t program, pid_t thread, int number, int duties)
{
    static int is_from_outside; /* a handler may send the launcher's signal again */
    siginfo_t cause = {0};
    ptrace(PTRACE_GETSIGINFO, thread, 0, &cause);
    if (cause.si_pid != program)
        is_from_outside = 1;
    if (is_a_scripts_launcher) {
        if (cause.si_pid != program && asks_to_end(number))
            hold_for_the_runner(number);
        return is_marked("cut");
    }
    if (!is_from_outside && has_default_action(program, number)) {
        /* After the death, a peer may fail and have the job killed before anyone can note it. */
        if (shared)
            shared->ends_itself = 1;
        note("signal", number);
    }
    if (duties & REPORTS && asks_to_end(number) && cause.si_pid == status_of(program, "PPid: %llu"))
        note("end_requested", number);
    return 0;
}

static void report_ending(const siginfo_t *ending, const struct rusage *usage)
{
    int has_exited = ending->si_code == CLD_EXITED, number = ending->si_status;
    note("peak", usage->ru_maxrss);
    note_with(has_exited ? "exit" : "signal", number, !has_exited && launchers_send(number) ? UNSIGNED : "");
    if (!shared)
        return;
    shared->ended = 1;
    finish_for_the_script(!has_exited || number, has_exited && number == SKIP_STATUS);
}

/* Returns the next thread that has stopped or ended. */
static pid_t next_event(pid_t program, int duties, int *status)
{
    siginfo_t next;
    struct rusage usage;
    if (!(duties & REPORTS))
        return waitpid(-1, status, __WALL);
    for (;;) {
        if (syscall(SYS_waitid, P_ALL, 0, &next, WEXITED | WSTOPPED | WNOWAIT | __WALL, &usage))
            return -1;
        if (next.si_code != CLD_TRAPPED && next.si_code != CLD_STOPPED)
            break;
        /* It may be killed meanwhile, and then its ending must not be taken unseen. */
        next.si_pid = 0;
        if (!waitid(P_ALL, 0, &next, WSTOPPED | WNOHANG | __WALL) && next.si_pid) {
            *status = W_STOPCODE(next.si_status);
            return next.si_pid;
        }
    }
    if (next.si_pid == program)
        report_ending(&next, &usage);
    return waitpid(next.si_pid, status, __WALL);
}

/* Once the tracing has begun, it writes a byte to `answer`, and closes that. */
static void become_tracer(pid_t program, int duties, int answer)
{
    int status, is_cut = 0;
    pid_t thread;
    prctl(PR_SET_NAME, "watch-tracer");
    setsid();
    signal(SIGPIPE, SIG_IGN);
    if (!seize_threads(program))
        _exit(0);
    if (duties & REPORTS)
        note("reporter", getpid());
    pass_on(answer, "", 1);
    close_files_but(0, is_a_scripts_launcher ? 2 : -1, -1);
    while ((thread = next_event(program, duties, &status)) > 0) {
        int number = WSTOPSIG(status), event = status >> 16;
        unsigned long ending = 0;
        if (!WIFSTOPPED(status))
            continue;
        if (!event && is_fatal(number) && duties & HOLDS_FAULTS &&
            !(duties & RESUMES && belongs_to_the_held_fault(thread))) {
            hold(thread, number);
            break;
        }
        if (!event && launchers_send(number))
            is_cut |= attend_to_signal(program, thread, number, duties);
        if (number == (SIGTRAP | 0x80))
            make_it_exit(thread, CUT_STATUS);
        /* Its sockets are still open, so the ranks live on until their stacks are taken. */
        if (event == PTRACE_EVENT_EXIT && !ptrace(PTRACE_GETEVENTMSG, thread, 0, &ending) && ending == SIGKILL)
            hold_for_the_runner(SIGKILL);
        if (is_cut)
            ptrace(PTRACE_SYSCALL, thread, 0, 0);
        else if (event == PTRACE_EVENT_STOP && number != SIGTRAP)
            ptrace(PTRACE_LISTEN, thread, 0, 0);
        else
            ptrace(PTRACE_CONT, thread, 0, event ? 0 : number);
    }
    _exit(0);
}

/* Returns 0 in a grandchild, so that the program has no child that it did not start. */
static int fork_twice(void)
{
    pid_t child = fork();
    if (child < 0)
        give_up("fork");
    if (child == 0) {
        pid_t grandchild = fork();
        if (grandchild < 0)
            give_up("fork");
        if (grandchild == 0)
            return 0;
        _exit(0);
    }
    waitpid(child, NULL, 0);
    return 1;
}

/* Returns whether the host allows it. */
static int have_traced(pid_t program, int duties)
{
    int begun[2];
    char byte;
    if (pipe(begun))
        return 0;
    if (!fork_twice())
        become_tracer(program, duties, begun[1]);
    close(begun[1]);
    int is_traced = read(begun[0], &byte, 1) > 0;
    close(begun[0]);
    return is_traced;
}
