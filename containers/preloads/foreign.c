/* Preloaded into a script's native programs where its compilers make code for another machine.
 * It does what binfmt_misc would do, with no privilege: such code is given to a starter.
 *
 * MPI_MATRIX_STARTER is a command, such as qemu, that takes a program and its arguments.
 */
#include "next.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

static char *starter;
static ElfW(Half) own_machine;
static int (*real_execve)(const char *, char *const[], char *const[]);
static int (*real_execvpe)(const char *, char *const[], char *const[]);

/* Looked up early, since little may be called between vfork and exec. */
__attribute__((constructor)) static void begin(void)
{
    const char *command = getenv("MPI_MATRIX_STARTER");
    starter = command ? strdup(command) : NULL;
    own_machine = ((ElfW(Ehdr) *)module_of(begin))->e_machine;
    real_execve = next_symbol("execve");
    real_execvpe = next_symbol("execvpe");
}

static int is_foreign(const char *path)
{
    ElfW(Ehdr) header;
    if (!starter || !strchr(path, '/') || access(path, X_OK))
        return 0;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int whole = read(fd, &header, sizeof header) == sizeof header;
    close(fd);
    return whole && !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_machine != own_machine;
}

static int count_of(char *const words[])
{
    int count = 0;
    while (words[count])
        count++;
    return count;
}

/* `room` holds two words more than `words`. */
static char **with_starter(const char *path, char *const words[], char **room)
{
    room[0] = starter;
    room[1] = (char *)path;
    memcpy(room + 2, words + 1, count_of(words) * sizeof *words);
    return room;
}

int execve(const char *path, char *const words[], char *const variables[])
{
    char *room[count_of(words) + 2];
    if (is_foreign(path))
        return real_execve(starter, with_starter(path, words, room), variables);
    return real_execve(path, words, variables);
}

int execv(const char *path, char *const words[])
{
    return execve(path, words, environ);
}

/* Open MPI puts its own folder first on a rank's PATH, and that holds the foreign Python too. */
static const char *on_path(const char *name, char room[PATH_MAX])
{
    for (const char *folder = strchr(name, '/') ? NULL : getenv("PATH"); folder;) {
        const char *end = strchrnul(folder, ':');
        int length = end - folder;
        snprintf(room, PATH_MAX, "%.*s/%s", length ? length : 1, length ? folder : ".", name);
        if (!access(room, X_OK))
            return room;
        folder = *end ? end + 1 : NULL;
    }
    return name;
}

int execvp(const char *name, char *const words[])
{
    char room[PATH_MAX];
    const char *path = on_path(name, room);
    return is_foreign(path) ? execv(path, words) : real_execvpe(name, words, environ);
}

int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes, char *const words[], char *const variables[])
{
    char *room[count_of(words) + 2];
    __typeof__(posix_spawn) *real = next_symbol("posix_spawn");
    if (is_foreign(path))
        return real(child, starter, actions, attributes, with_starter(path, words, room), variables);
    return real(child, path, actions, attributes, words, variables);
}
