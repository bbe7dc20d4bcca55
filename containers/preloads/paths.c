/* Preloaded into a script's own commands, so that the paths of its author's machine lead to ours.
 *
 * - A wrapper or a launcher, in whichever folder, is the one in MPI_MATRIX_HOME/bin. make and the
 *   shell look before they start a program, so `stat` and `access` find it too.
 * - A file that would set up modules, conda or a compiler is one of MPI_MATRIX_SOURCED.
 * - `ulimit` gets the hard limit where it asks for more.
 *
 * Our own commands set MPI_MATRIX_REAL, and so reach the real programs. It includes no header that
 * declares `stat` or `open`, since those rename them.
 */
#include "next.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define COUNT(array) (sizeof array / sizeof *array)
#define NEXT(name) ((__typeof__(name) *)looked_up(&next_##name, #name))

static const struct {
    const char *pattern, *stand_in;
} setup_files[] = {
    {"/*/setvars.sh", "oneapi"},
    {"/*/oneapi-vars.sh", "oneapi"},
    {"/*/env/vars.sh", "oneapi"},
    {"/*/mpivars.sh", "oneapi"},
    {"/*/compilervars.sh", "oneapi"},
    {"/*/psxevars.sh", "oneapi"},
    {"/*/hpcx-*init*.sh", "nothing"},
    {"/*init/*sh", "nothing"},
    {"/*init/profile", "nothing"},
    {"*/etc/profile.d/*", "nothing"},
    {"*/spack/setup-env.sh", "nothing"},
    {"*bin/activate", "nothing"},
    {"/*/.bashrc", "nothing"},
    {"/*/.bash_profile", "nothing"},
    {"/*/.profile", "nothing"},
    {"/etc/bashrc", "nothing"},
};

static char *home, *names, *sourced, *project, *prefix, *temporary;
static const char *own_file;
static int is_a_shell;
static void *next_execve, *next_execvp, *next_execvpe, *next_posix_spawn, *next_posix_spawnp;

static void *looked_up(void **symbol, const char *name)
{
    if (!*symbol)
        *symbol = next_symbol(name);
    return *symbol;
}

static char *copy_of_variable(const char *name)
{
    return getenv(name) ? strdup(getenv(name)) : NULL;
}

__attribute__((constructor)) static void begin(void)
{
    static const char *shells[] = {"sh", "bash", "dash", "ksh", "zsh"};
    Dl_info self;
    /* Looked up early, since little may be called between vfork and exec. */
    (void)NEXT(execve), (void)NEXT(execvp), (void)NEXT(execvpe);
    names = copy_of_variable("MPI_MATRIX_REDIRECTED");
    sourced = copy_of_variable("MPI_MATRIX_SOURCED");
    project = copy_of_variable("MPI_MATRIX_PROJECT");
    prefix = copy_of_variable("MPI_MATRIX_PREFIX");
    temporary = copy_of_variable("TMPDIR");
    own_file = dladdr(&own_file, &self) ? self.dli_fname : NULL;
    if (!names || !sourced || getenv("MPI_MATRIX_REAL"))
        return;
    home = copy_of_variable("MPI_MATRIX_HOME");
    for (size_t i = 0; home && i < COUNT(shells); i++)
        is_a_shell |= !strcmp(program_invocation_short_name, shells[i]);
}

static int exists(const char *path)
{
    return !syscall(SYS_faccessat, -100 /* AT_FDCWD */, path, F_OK);
}

static int is_below(const char *path, const char *folder)
{
    size_t length = folder ? strlen(folder) : 0;
    return length && !strncmp(path, folder, length) && (!path[length] || path[length] == '/');
}

/* A project may have a script called `mpirun`, or be about to write one. */
static int is_the_projects(const char *path)
{
    char folder[PATH_MAX], real[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s/", (int)(strrchr(path, '/') - path), path);
    if (!realpath(path, real) && !realpath(folder, real))
        return 0;
    if (is_below(real, project))
        return 1;
    return !is_below(real, prefix) && (is_below(real, "/tmp") || is_below(real, temporary));
}

static int is_redirected(const char *name)
{
    char word[NAME_MAX + 3];
    snprintf(word, sizeof word, ":%s:", name);
    return home && strstr(names, word);
}

static const char *ours(const char *name, char room[PATH_MAX])
{
    snprintf(room, PATH_MAX, "%s/bin/%s", home, name);
    return room;
}

static const char *redirected(const char *path, char room[PATH_MAX])
{
    const char *slash = strrchr(path, '/');
    return slash && is_redirected(slash + 1) && !is_the_projects(path) ? ours(slash + 1, room) : path;
}

static const char *value_in(char *const variables[], const char *start)
{
    for (; variables && *variables; variables++)
        if (!strncmp(*variables, start, strlen(start)))
            return *variables + strlen(start);
    return NULL;
}

/* Any other command of ours, such as `modulecmd` or `python`, serves only for one that is missing.
 * Whoever searches PATH by itself leaves the bare name in its first word, and must go on searching. */
static const char *program_at(const char *path, char *const words[], char *const variables[], char *room)
{
    if (!home || value_in(variables, "MPI_MATRIX_REAL="))
        return path;
    int is_missing = path[0] == '/' && words[0] && strchr(words[0], '/') && !exists(path);
    if (is_missing && !is_the_projects(path) && exists(ours(strrchr(path, '/') + 1, room)))
        return room;
    return redirected(path, room);
}

/* The C library's own search of PATH makes no call through us. */
static const char *program_named(const char *name, char *const words[], char *const variables[], char *room)
{
    char file[PATH_MAX];
    if (strchr(name, '/'))
        return program_at(name, words, variables, room);
    if (!is_redirected(name) || value_in(variables, "MPI_MATRIX_REAL="))
        return name;
    for (const char *folder = getenv("PATH"); folder;) {
        const char *end = strchrnul(folder, ':');
        int length = end - folder;
        snprintf(file, sizeof file, "%.*s/%s", length ? length : 1, length ? folder : ".", name);
        if (exists(file))
            return is_the_projects(file) ? name : ours(name, room);
        folder = *end ? end + 1 : NULL;
    }
    return ours(name, room);
}

static int count_of(char *const variables[])
{
    int count = 0;
    while (variables && variables[count])
        count++;
    return count;
}

/* A script that sets LD_PRELOAD anew would lose us. `copy` has room for two variables more. */
static char *const *still_loaded(char *const variables[], char **copy, char room[2 * PATH_MAX])
{
    const char *preload = value_in(variables, "LD_PRELOAD=");
    int count = 0;
    if (!home || !own_file || strchr(own_file, ' ') || (preload && strstr(preload, "paths.so")))
        return variables;
    if (!value_in(variables, "MPI_MATRIX_HOME=") || value_in(variables, "MPI_MATRIX_REAL="))
        return variables;
    for (char *const *each = variables; *each; each++)
        if (strncmp(*each, "LD_PRELOAD=", 11))
            copy[count++] = *each;
    snprintf(room, 2 * PATH_MAX, "LD_PRELOAD=%s:%s", preload ? preload : "", own_file);
    copy[count] = room;
    copy[count + 1] = NULL;
    return copy;
}

#define PREPARE(find, variables)                                                               \
    char room[PATH_MAX], preload[2 * PATH_MAX], *copy[count_of(variables) + 2];                \
    const char *program = find(path, words, variables, room);                                  \
    char *const *given = still_loaded(variables, copy, preload)

int execve(const char *path, char *const words[], char *const variables[])
{
    PREPARE(program_at, variables);
    return NEXT(execve)(program, words, given);
}

int execv(const char *path, char *const words[])
{
    return execve(path, words, environ);
}

int execvpe(const char *path, char *const words[], char *const variables[])
{
    PREPARE(program_named, variables);
    return NEXT(execvpe)(program, words, given);
}

int execvp(const char *path, char *const words[])
{
    PREPARE(program_named, environ);
    return given == environ ? NEXT(execvp)(program, words) : NEXT(execvpe)(program, words, given);
}

#define SPAWN(name, find)                                                                      \
    int name(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,        \
             const posix_spawnattr_t *attributes, char *const words[], char *const variables[]) \
    {                                                                                          \
        PREPARE(find, variables);                                                              \
        return NEXT(name)(child, program, actions, attributes, words, given);                  \
    }
SPAWN(posix_spawn, program_at)
SPAWN(posix_spawnp, program_named)

/* Outside a `bin`, such a name may well be a folder's or a result's. */
#define LOOK(name, parameters, ...)                                                            \
    static void *next_##name;                                                                  \
    int name parameters                                                                        \
    {                                                                                          \
        char room[PATH_MAX];                                                                   \
        int result = NEXT(name)(__VA_ARGS__);                                                  \
        if (!result || errno != ENOENT || !strstr(path, "bin"))                                \
            return result;                                                                     \
        path = redirected(path, room);                                                         \
        errno = ENOENT;                                                                        \
        return path == room ? NEXT(name)(__VA_ARGS__) : result;                                \
    }
LOOK(access, (const char *path, int mode), path, mode)
LOOK(eaccess, (const char *path, int mode), path, mode)
LOOK(euidaccess, (const char *path, int mode), path, mode)
LOOK(faccessat, (int folder, const char *path, int mode, int flags), folder, path, mode, flags)
LOOK(stat, (const char *path, void *about), path, about)
LOOK(stat64, (const char *path, void *about), path, about)
/* Programs that were linked with an older C library, as conda-forge's are, call these. */
LOOK(__xstat, (int version, const char *path, void *about), version, path, about)
LOOK(__xstat64, (int version, const char *path, void *about), version, path, about)

static const char *to_source(const char *path, char room[PATH_MAX])
{
    const char *stand_in = strcmp(path, "/etc/profile") ? NULL : "profile";
    /* A pattern that begins with a slash is for no file of the project. */
    const char *name = is_below(path, project) ? path + 1 : path;
    for (size_t i = 0; !stand_in && i < COUNT(setup_files); i++)
        if (!fnmatch(setup_files[i].pattern, name, 0) && !exists(path))
            stand_in = setup_files[i].stand_in;
    if (!stand_in)
        return path;
    snprintf(room, PATH_MAX, "%s/%s", sourced, stand_in);
    return room;
}

#define OPEN(name)                                                                             \
    static void *next_##name;                                                                  \
    int name(const char *path, int flags, ...)                                                 \
    {                                                                                          \
        char room[PATH_MAX];                                                                   \
        va_list rest;                                                                          \
        va_start(rest, flags);                                                                 \
        int mode = va_arg(rest, int), only_reads = !(flags & 3);                               \
        va_end(rest);                                                                          \
        return NEXT(name)(is_a_shell && only_reads ? to_source(path, room) : path, flags, mode); \
    }
OPEN(open)
OPEN(open64)

struct limit {
    unsigned long soft, hard;
};

#define SET_LIMIT(name)                                                                        \
    static void *next_##name;                                                                  \
    int name(int resource, const struct limit *wanted)                                         \
    {                                                                                          \
        int result = NEXT(name)(resource, wanted);                                             \
        return result && is_a_shell ? raise_to_hard_limit(resource, wanted) : result;          \
    }

static int raise_to_hard_limit(int resource, const struct limit *wanted)
{
    struct limit now;
    char path[PATH_MAX];
    int cause = errno;
    if (syscall(SYS_prlimit64, 0, resource, NULL, &now) || (wanted->soft <= now.hard && wanted->hard <= now.hard))
        return errno = cause, -1;
    now.soft = wanted->soft < now.hard ? wanted->soft : now.hard;
    snprintf(path, sizeof path, "%s/notes", home);
    FILE *notes = wanted->soft > now.hard ? fopen(path, "ae") : NULL;
    if (notes) {
        fprintf(notes, "limit\t%d\t%lu\n", resource, now.hard);
        fclose(notes);
    }
    return syscall(SYS_prlimit64, 0, resource, &now, NULL);
}
SET_LIMIT(setrlimit)
SET_LIMIT(setrlimit64)
