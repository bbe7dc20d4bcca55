/* Starts one rank (or the launcher) and records how it ended and what it printed.
 *
 *     watch RECORDS launcher                            starts the launcher, or a script
 *     watch RECORDS launch                              becomes the launcher that a script asked for
 *     watch RECORDS rank VARIABLES [COMMAND...]         starts a rank
 *     watch RECORDS spawned VARIABLES GROUP COMMAND...  starts a process for MPI_Comm_spawn
 *     watch RECORDS trace NAME PID DUTIES               has a running process traced: see tracer.h
 *
 * A rank's number is in the first of VARIABLES, which commas separate, that the launcher has set.
 * A process's NAME is "launcher", that number, or "spawned-GROUP-NUMBER". In RECORDS:
 *
 *   NAME.command  read: NUL-ended strings. The bytes of output to keep, what to do about a crash
 *                 (trace, core or nothing), the file to read ("-" for our own input), whether to
 *                 pass the output on as well (1 or 0), the number of variables, each
 *                 VARIABLE=VALUE, then the command, which COMMAND follows.
 *                 Spawned processes read spawned.command, and so does a rank with no such file.
 *   NAME.events   written: lines of "TIME started|emulates|end_requested|peak|exit|signal|gone|unstarted|
 *                 drained|world NUMBER TEXT", and tracer.h's. A peak is in KiB. The world is how many
 *                 ranks the launcher says that it starts.
 *   NAME.memory   written if MPI_MATRIX_SAMPLE_MEMORY=1 is among the variables: lines of
 *                 "TIME memory KIB".
 *   NAME.out0-3   written: chunks of "TIME OFFSET LENGTH\n" and the bytes. out0 has the start of
 *                 the output, out1 and out2 take turns at holding its end, and out3 has what must
 *                 not be lost from its middle.
 *   released, cut, verdict   made by the runner, for a script's launch. We wait for them.
 *
 * In a script's launch, we become the program, so that it has the process id which the script or
 * the launcher knows. A tracer then reports its ending, and a keeper holds its output.
 *
 * Otherwise, and where the host refuses ptrace, we stand in for the program. Our child, the keeper,
 * has a process group of its own, because launchers kill a rank's whole group with its status and
 * output unread. The keeper's child is the program, back in the launcher's group.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

enum { SKIP_STATUS = 77, CUT_STATUS = 124 };
/* The text of a signal's event, if the launcher may have sent it. */
#define UNSIGNED "unsigned"
/* The places of the words in a command file. */
enum { KEEP, ON_CRASH, INPUT, PASSES_ON, VARIABLE_COUNT, VARIABLES };
static const int launcher_signals[] = {SIGTERM, SIGKILL, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, 0};
static volatile struct {
    pid_t stand_in, keeper, program;
    int status, ended, drained, ends_itself;
} *shared;
static const char *records, *name;
static int events = -1, is_a_scripts_launcher;

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static void note_with(const char *kind, int number, const char *text)
{
    char line[PATH_MAX + 80];
    int length = snprintf(line, sizeof line, "%.6f %s %d %.*s\n", now(), kind, number,
                          (int)strnlen(text, PATH_MAX), text);
    for (int i = 0; i < length - 1; i++)
        if (line[i] == '\n')
            line[i] = ' ';
    if (write(events, line, length) != length)
        _exit(125);
}

static void note(const char *kind, int number)
{
    note_with(kind, number, "");
}

static void give_up(const char *what)
{
    int cause = errno;
    fprintf(stderr, "mpi-matrix: %s: %s\n", what, strerror(cause));
    note_with("unstarted", cause, what);
    _exit(125);
}

/* Closes the files from `first` on, apart from the events and two others. */
static void close_files_but(int first, int one, int other)
{
    for (int fd = first; fd < 4096; fd++)
        if (fd != events && fd != one && fd != other)
            close(fd);
}

static int launchers_send(int number)
{
    for (const int *each = launcher_signals; *each; each++)
        if (number == *each)
            return 1;
    return 0;
}

/* A launcher also passes on signals that programs handle, such as a batch system's warning. */
static int asks_to_end(int number)
{
    return launchers_send(number) && number != SIGUSR1 && number != SIGUSR2;
}

static int open_mark(const char *mark)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", records, mark);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static int is_marked(const char *mark)
{
    return !close(open_mark(mark));
}

static void await_mark(const char *mark)
{
    while (!is_marked(mark) && !access(records, F_OK))
        usleep(5000);
}

/* A script that signals its launcher may be giving up on a job that hangs, whose stacks we want. */
static void hold_for_the_runner(int number)
{
    if (!is_marked("cut"))
        note("end_requested", number);
    await_mark("released");
}

static int open_record_of(const char *process, const char *suffix, int flags)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.%s", records, process, suffix);
    int fd = open(path, flags | O_CLOEXEC, 0644);
    if (fd < 0)
        give_up(path);
    return fd;
}

static int open_record(const char *suffix, int flags)
{
    return open_record_of(name, suffix, flags);
}

static const char *rank_from_launcher(const char *variables)
{
    for (char *each = strtok(strdup(variables), ","); each; each = strtok(NULL, ","))
        if (getenv(each))
            return getenv(each);
    fprintf(stderr, "mpi-matrix: the launcher gave this process no rank\n");
    exit(125);
}

/* Returns the words of the process's command file, followed by `more`. */
static char **read_command(const char *process, char **more, int how_many)
{
    struct stat about;
    int fd = open_record_of(process, "command", O_RDONLY), count = 0;
    fstat(fd, &about);
    char *text = malloc(about.st_size);
    char **words = calloc(about.st_size + how_many + 1, sizeof *words);
    if (read(fd, text, about.st_size) != about.st_size)
        give_up("reading the command");
    close(fd);
    for (char *word = text; word < text + about.st_size; word += strlen(word) + 1)
        words[count++] = word;
    memcpy(words + count, more, how_many * sizeof *words);
    return words;
}

/* containers/preloads/observe.c reads these. */
static void tell_the_observer(const char *watcher, const char *variables)
{
    setenv("MPI_MATRIX_WATCHER", watcher, 1);
    setenv("MPI_MATRIX_RECORDS", records, 1);
    setenv("MPI_MATRIX_NAME", name, 1);
    setenv("MPI_MATRIX_RANK_VARIABLES", variables, 1);
    setenv("MPI_MATRIX_RANK", rank_from_launcher(variables), 1);
}

#include "memory.h"
#include "output.h"

/* Does what must precede the news that a process of a script has ended. */
static void finish_for_the_script(int has_failed, int skips)
{
    char line[4096];
    while (!shared->drained && (!shared->keeper || is_alive(shared->keeper)))
        usleep(1000);
    note("drained", 0);
    if (is_a_scripts_launcher && has_failed) {
        await_mark("verdict");
        pass_on(2, line, read(open_mark("verdict"), line, sizeof line));
    } else if (skips && strcmp(name, "launcher")) {
        /* The launcher would kill the other ranks before they could fail. */
        await_mark("released");
    }
}

#include "tracer.h"

/* A host that pipes cores to a crash handler ignores a limit of 0, but obeys one of 1. */
static void allow_a_core(int allowed)
{
    struct rlimit core;
    if (!getrlimit(RLIMIT_CORE, &core) && core.rlim_max) {
        core.rlim_cur = allowed ? core.rlim_max : 1;
        setrlimit(RLIMIT_CORE, &core);
    }
}

static int duties_for(char **words)
{
    return strcmp(words[ON_CRASH], "trace") ? 0 : HOLDS_FAULTS;
}

static void become_program(char **words, const int writers[2])
{
    char host[HOST_NAME_MAX + 1] = "", pid[16];
    int variables = atoi(words[VARIABLE_COUNT]), leaves_a_core = !strcmp(words[ON_CRASH], "core");
    char **command = words + VARIABLES + variables;
    allow_a_core(leaves_a_core);
    for (int i = 0; i < variables; i++)
        putenv(words[VARIABLES + i]);
    if (is_a_scripts_launcher) /* by which the runner finds the launch's processes, and not us */
        setenv("MPI_MATRIX_LAUNCH", records, 1);
    if (strcmp(name, "launcher")) { /* for the observer */
        sprintf(pid, "%d", getpid());
        setenv("MPI_MATRIX_PID", pid, 1);
        setenv("MPI_MATRIX_ON_CRASH", words[ON_CRASH], 1);
    }
    dup2(writers[0], 1);
    dup2(writers[1], 2);
    if (strcmp(words[INPUT], "-") && dup2(open(words[INPUT], O_RDONLY | O_CLOEXEC), 0))
        give_up(words[INPUT]);
    gethostname(host, sizeof host - 1);
    if (leaves_a_core)
        note_with("emulates", 0, command[1]);
    note_with("started", getpid(), host);
    execvp(command[0], command);
    /* Launchers also look for a bare name in the working folder. */
    if (errno == ENOENT)
        execv(command[0], command);
    give_up(command[0]);
}

/* Where Yama lets only ancestors in, neither the tracer nor a peer could read this process. */
static void open_to_ptrace(void)
{
    shared->program = getpid();
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
}

static void keep_records(char **words, const int readers[2])
{
    prctl(PR_SET_NAME, "watch-keeper");
    shared->keeper = getpid();
    for (int i = 0; i < atoi(words[VARIABLE_COUNT]); i++)
        if (!strcmp(words[VARIABLES + i], "MPI_MATRIX_SAMPLE_MEMORY=1"))
            samples_memory = 1;
    keep_output(readers, atol(words[KEEP]), atoi(words[PASSES_ON]));
}

/* Returns if the host refuses ptrace. */
static void become_program_in_place(char **words)
{
    int readers[2], writers[2];
    open_to_ptrace();
    if (!have_traced(getpid(), REPORTS | duties_for(words)))
        return;
    open_channels(readers, writers, 1);
    if (fork_twice()) {
        /* `timeout` signals its whole group, and the ranks would end before we had their stacks. */
        if (is_a_scripts_launcher)
            setpgid(0, 0);
        become_program(words, writers);
    }
    setsid();
    keep_records(words, readers);
    shared->drained = 1;
    close_files_but(0, -1, -1);
    while (!has_ended())
        usleep(10000);
    note("gone", 0);
    _exit(0);
}

static int may_be_from_launcher(int status)
{
    return WIFSIGNALED(status) && launchers_send(WTERMSIG(status));
}

static void note_ending(int status)
{
    if (WIFEXITED(status))
        note("exit", WEXITSTATUS(status));
    else
        note("signal", WTERMSIG(status));
}

static void collect_program(int options)
{
    int status, cause = errno;
    struct rusage usage;
    if (!shared->ended && wait4(-1, &status, options, &usage) > 0) {
        note("peak", usage.ru_maxrss);
        /* Only the stand-in, which gets the same signals, can tell whose they are. */
        if (!may_be_from_launcher(status))
            note_ending(status);
        note("gone", 0);
        shared->status = status;
        shared->ended = 1;
        kill(shared->stand_in, SIGCHLD);
    }
    errno = cause;
}

static void on_child(int number)
{
    (void)number;
    collect_program(WNOHANG);
}

static void become_keeper(char **words, const sigset_t *mask)
{
    int readers[2], writers[2];
    sigset_t child;
    pid_t group = getpgrp();
    open_channels(readers, writers, atoi(words[PASSES_ON]));
    setpgid(0, 0);
    pid_t program = fork();
    if (program == 0) {
        setpgid(0, group);
        open_to_ptrace();
        if (duties_for(words))
            have_traced(getpid(), HOLDS_FAULTS);
        sigprocmask(SIG_SETMASK, mask, NULL);
        become_program(words, writers);
    }
    if (program < 0)
        give_up("fork");
    signal(SIGCHLD, on_child);
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigprocmask(SIG_UNBLOCK, &child, NULL);
    keep_records(words, readers);
    sigprocmask(SIG_BLOCK, &child, NULL);
    collect_program(0);
    shared->drained = 1;
    _exit(0);
}

static void wait_for_program(pid_t keeper, const sigset_t *awaited)
{
    siginfo_t sender;
    int number;
    do {
        /* Lower numbers come first, so one from the launcher is seen before the death. */
        number = sigwaitinfo(awaited, &sender);
        /* A program that signals its own process group was not told by the launcher. */
        if (number > 0 && number != SIGCHLD && sender.si_pid != shared->program) {
            if (is_a_scripts_launcher && asks_to_end(number))
                hold_for_the_runner(number);
            else if (asks_to_end(number) && !shared->ends_itself)
                note("end_requested", number);
            if (shared->program)
                kill(shared->program, number);
        }
        if (number == SIGCHLD && waitpid(keeper, NULL, WNOHANG) > 0 && !shared->ended) {
            errno = ECHILD;
            give_up("the keeper of the program's status was killed");
        }
    } while (number != SIGCHLD || !shared->ended);
}

/* The launcher must see what it would have seen of the program itself. */
static int end_like(int status)
{
    sigset_t none;
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    allow_a_core(0);
    prctl(PR_SET_DUMPABLE, 0); /* where the hard limit is 0, a limit of 1 cannot be set */
    signal(WTERMSIG(status), SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    raise(WTERMSIG(status));
    return 128 + WTERMSIG(status);
}

int main(int argc, char **argv)
{
    sigset_t awaited, before;
    records = argv[1];
    const char *mode = argv[2];
    int is_rank = !strcmp(mode, "rank"), is_spawned = !strcmp(mode, "spawned");
    is_a_scripts_launcher = !strcmp(mode, "launch");
    name = strcmp(mode, "trace") ? "launcher" : argv[3];
    if (is_rank)
        name = rank_from_launcher(argv[3]);
    if (is_spawned) {
        static char own[256];
        snprintf(own, sizeof own, "spawned-%s-%s", argv[4], rank_from_launcher(argv[3]));
        name = own;
    }
    /* Intel MPI 2021.1 closes the input of ranks after the first. No record may get its number. */
    if (fcntl(0, F_GETFD) < 0)
        open("/dev/null", O_RDONLY);
    events = open_record("events", O_WRONLY | O_CREAT | O_APPEND);
    if (!strcmp(mode, "trace"))
        return !have_traced(atoi(argv[4]), atoi(argv[5]));
    if (is_rank || is_spawned)
        tell_the_observer(argv[0], argv[3]);
    int is_a_rank = is_rank || is_spawned, taken = is_spawned ? 5 : is_rank ? 4 : argc;
    char own_command[64];
    snprintf(own_command, sizeof own_command, "%s.command", name);
    int is_foreseen = !is_a_rank || (is_rank && is_marked(own_command));
    char **words = read_command(is_foreseen ? name : "spawned", argv + taken, argc - taken);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        give_up("mmap");
    int passes_on = atoi(words[PASSES_ON]);
    const char *world = getenv("OMPI_COMM_WORLD_SIZE") ?: getenv("PMI_SIZE");
    if (passes_on && is_rank && world)
        note("world", atoi(world));
    if (passes_on && (is_a_rank || is_a_scripts_launcher))
        become_program_in_place(words);
    shared->stand_in = getpid();

    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    for (const int *each = launcher_signals; *each; each++)
        sigaddset(&awaited, *each);
    sigprocmask(SIG_BLOCK, &awaited, &before);

    pid_t keeper = fork();
    if (keeper == 0)
        become_keeper(words, &before);
    if (keeper < 0)
        give_up("fork");
    wait_for_program(keeper, &awaited);
    if (may_be_from_launcher(shared->status))
        note_ending(shared->status);
    int skips = WIFEXITED(shared->status) && WEXITSTATUS(shared->status) == SKIP_STATUS;
    if (passes_on)
        finish_for_the_script(shared->status != 0, skips);
    else if (skips) /* on which the launcher would kill the other ranks before they could fail */
        return 0;
    return is_a_scripts_launcher && is_marked("cut") ? CUT_STATUS : end_like(shared->status);
}
