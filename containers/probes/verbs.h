/* A step of the probe: whether its own bytes cross the RDMA device that VERBS_DEVICE names. */

/* No RoCE packet holds more than 4 KiB. */
enum { VERBS_BYTES = 2 << 20, LEAST_PACKETS = VERBS_BYTES / 4096 };

static long packets_sent(void)
{
    long count = 0;
    usleep(20000); /* the kernel keeps a reading for 10 ms */
    FILE *file = fopen("/sys/class/infiniband/" VERBS_DEVICE "/ports/1/hw_counters/sent_pkts", "r");
    if (file && fscanf(file, "%ld", &count) != 1)
        count = 0;
    return count;
}

/* The first and the last rank are on different nodes, and each sends the other a message. */
static void report_verbs(int rank, int size)
{
    static char message[VERBS_BYTES];
    int peer = size - 1 - rank;
    long packets = -packets_sent();
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0 || peer == 0)
        MPI_Sendrecv_replace(message, VERBS_BYTES, MPI_CHAR, peer, 0, peer, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    packets += packets_sent();
    printf("fact rdma_packets=%s, %ld for %d bytes\n", packets < LEAST_PACKETS ? "too few" : "enough",
           packets, VERBS_BYTES);
}
