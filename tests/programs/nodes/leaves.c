/* Fails if it finds anything of an earlier run: a file, or a port that is still taken. */
#include <arpa/inet.h>
#include <mpi.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void fail(const char *what) {
    perror(what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Rank 0 serves `client` on a fixed port, and is the first to hang up. */
static void serve(int rank, int client, int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    char host[256], byte;
    int server = socket(AF_INET, SOCK_STREAM, 0), link = socket(AF_INET, SOCK_STREAM, 0);
    gethostname(host, sizeof host);
    if (rank == 0 && (bind(server, (void *)&address, sizeof address) || listen(server, 1)))
        fail("bind");
    MPI_Bcast(host, sizeof host, MPI_CHAR, 0, MPI_COMM_WORLD);
    memcpy(&address.sin_addr, gethostbyname(client ? host : "127.0.0.1")->h_addr, 4);
    if (rank == client && connect(link, (void *)&address, sizeof address)) fail("connect");
    if (rank == 0) close(accept(server, NULL, NULL));
    if (rank == client && read(link, &byte, 1)) fail("read");
    close(link);
    close(server);
}

int main(int argc, char **argv) {
    char home[256];
    snprintf(home, sizeof home, "%s/.left", getenv("HOME") ? getenv("HOME") : "/tmp");
    const char *files[] = {"../left", "../.left", "/tmp/left", "/var/tmp/left", home};
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < 5; i++)
        if (access(files[i], F_OK) == 0) fail(files[i]);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < 5; i++) {
        FILE *file = fopen(files[i], "w");
        if (!file || fclose(file)) fail(files[i]);
    }
    serve(rank, 0, 29500);
    serve(rank, 1, 29501);
    serve(rank, 1, 55555); /* one that the kernel could choose too */
    MPI_Finalize();
}
