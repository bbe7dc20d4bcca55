/* Part of observe.c: stands before the calls that start a program.
 *
 * It notes each command of a script that could not be executed, since that may have been a launch.
 * And where a rank's wrapper sets LD_PRELOAD anew, it adds itself again.
 */
static char *unstarted;
static const char *own_file;
static int (*real_execve)(const char *, char *const[], char *const[]);
static int (*real_execvp)(const char *, char *const[]);

/* Looked up early, since little may be called between vfork and exec. */
static void prepare_for_exec(void)
{
    unstarted = copy_of_variable("MPI_MATRIX_UNSTARTED");
    Dl_info self;
    own_file = dladdr(&own_file, &self) ? self.dli_fname : NULL;
    real_execve = next_symbol("execve");
    real_execvp = next_symbol("execvp");
}

static void note_words(const char *kind, int number, const char *first, char *const words[])
{
    char line[4096];
    size_t length = snprintf(line, sizeof line, "%s", first);
    for (; *words && length < sizeof line; words++)
        length += snprintf(line + length, sizeof line - length, "%s ", *words);
    append_note(unstarted, O_CREAT, kind, number, line);
}

static int note_unstarted(char *const words[])
{
    if (unstarted && (errno == ENOENT || errno == EACCES))
        note_words("unstarted", errno, "", words);
    return -1;
}

static pid_t names_a_launcher;
static char **own_words;

/* A wrapper such as `timeout` may fail before it has started the launcher. */
static void note_failure(int status, void *unused)
{
    char first[16];
    if (status & 0xff && names_a_launcher == getpid()) {
        snprintf(first, sizeof first, "%d ", status & 0xff);
        note_words("failed", getpid(), first, own_words);
    }
}

static void prepare_for_failure(char **words)
{
    own_words = words;
    for (; unstarted && words && *words && !names_a_launcher; words++)
        if (strstr(*words, "mpirun") || strstr(*words, "mpiexec")) {
            names_a_launcher = getpid();
            on_exit(note_failure, NULL);
        }
}

enum { LONGEST_PRELOAD = 2 * PATH_MAX };

static int count_variables(char *const variables[])
{
    int count = 0;
    while (variables && variables[count])
        count++;
    return count;
}

/* `copy` has room for two variables more, and `room` for the text of one. */
static char *const *still_observed(char *const variables[], char **copy, char *room)
{
    const char *preload = NULL;
    int count = 0;
    if (!watched || in_mpi || !variables || !own_file)
        return variables;
    for (char *const *each = variables; *each; each++)
        if (!strncmp(*each, "LD_PRELOAD=", 11))
            preload = *each;
        else
            copy[count++] = *each;
    if (!preload || strstr(preload, "observe.so"))
        return variables;
    snprintf(room, LONGEST_PRELOAD, "LD_PRELOAD=%s:%s", own_file, preload + 11);
    copy[count] = room;
    copy[count + 1] = NULL;
    return copy;
}

int execve(const char *path, char *const words[], char *const variables[])
{
    char *copy[count_variables(variables) + 2], room[LONGEST_PRELOAD];
    if (!real_execve)
        prepare_for_exec();
    real_execve(path, words, still_observed(variables, copy, room));
    /* Whoever searches PATH by itself fails in each folder but the last. */
    return words[0] && strchr(words[0], '/') ? note_unstarted(words) : -1;
}

int execv(const char *path, char *const words[])
{
    return execve(path, words, environ);
}

int execvp(const char *name, char *const words[])
{
    char *copy[count_variables(environ) + 2], room[LONGEST_PRELOAD];
    if (!real_execvp)
        prepare_for_exec();
    char *const *variables = still_observed(environ, copy, room);
    if (variables == environ)
        real_execvp(name, words);
    else
        execvpe(name, words, variables);
    return note_unstarted(words);
}
