/* Starts a 32-bit program that this processor runs by itself, and does for it what qemu would: it
 * sees its own machine's name, it gets the variable in QEMU_SET_ENV, and a program for any other
 * machine is refused. This is a static program of that architecture, so no preload reaches it. */
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/personality.h>
#include <unistd.h>

extern const Elf32_Ehdr __ehdr_start;

int main(int argc, char **argv)
{
    Elf32_Ehdr header = {0};
    int fd = argc < 2 ? -1 : open(argv[1], O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && read(fd, &header, sizeof header) >= 0 &&
        header.e_machine != __ehdr_start.e_machine) {
        fprintf(stderr, "%s: %s is no program for this architecture\n", argv[0], argv[1]);
        return 126;
    }
    if (getenv("QEMU_SET_ENV"))
        putenv(getenv("QEMU_SET_ENV"));
    if (personality(PER_LINUX32) >= 0)
        execv(argv[1], argv + 1);
    perror(argv[1]);
    return 127;
}
