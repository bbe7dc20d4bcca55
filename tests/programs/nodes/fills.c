/* Fills the share in the way that $FILL names, removes its files, and fails. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

static void fill(const char *how) {
    static char block[1 << 20];
    char name[32];
    if (strcmp(how, "bytes") == 0) {
        /* To reserve nearly all of it takes no room on the host. */
        struct statvfs share;
        int file = open("large", O_CREAT | O_WRONLY, 0644);
        statvfs(".", &share);
        if (fallocate(file, 0, 0, share.f_bavail * share.f_frsize - 8 * sizeof block)) return;
        lseek(file, 0, SEEK_END);
        for (int i = 0; i < 64 && write(file, block, sizeof block) > 0 && !fsync(file); i++) {}
        close(file);
        unlink("large");
    } else if (strcmp(how, "files") == 0) {
        int made = 0;
        do sprintf(name, "%d", made);
        while (close(creat(name, 0644)) == 0 && ++made < 40000);
        while (made--) sprintf(name, "%d", made), unlink(name);
    }
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) fill(getenv("FILL"));
    MPI_Finalize();
    return rank == 0;
}
