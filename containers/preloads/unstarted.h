/* Part of observe.c: notes each command of a script that could not be executed, since it may have
 * been a launch. matrix/runner/scripts/attempts.py reads the file. */
static char *unstarted;
static int (*real_execve)(const char *, char *const[], char *const[]);
static int (*real_execvp)(const char *, char *const[]);

/* Looked up early, since little may be called between vfork and exec. */
static void prepare_for_unstarted(void)
{
    unstarted = copy_of_variable("MPI_MATRIX_UNSTARTED");
    real_execve = next_symbol("execve");
    real_execvp = next_symbol("execvp");
}

static int note_unstarted(char *const words[])
{
    char line[4096] = "";
    size_t length = 0;
    if (!unstarted || (errno != ENOENT && errno != EACCES))
        return -1;
    for (; *words && length < sizeof line; words++)
        length += snprintf(line + length, sizeof line - length, "%s ", *words);
    append_note(unstarted, O_CREAT, "unstarted", errno, line);
    return -1;
}

int execve(const char *path, char *const words[], char *const variables[])
{
    if (!real_execve)
        prepare_for_unstarted();
    real_execve(path, words, variables);
    /* Whoever searches PATH by itself fails in each folder but the last. */
    return words[0] && strchr(words[0], '/') ? note_unstarted(words) : -1;
}

int execv(const char *path, char *const words[])
{
    return execve(path, words, environ);
}

int execvp(const char *name, char *const words[])
{
    if (!real_execvp)
        prepare_for_unstarted();
    real_execvp(name, words);
    return note_unstarted(words);
}
