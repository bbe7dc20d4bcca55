// The lower half of the ranks floods the upper half with large synchronous sends.
//
//     main issend|ssend [MESSAGES]
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <vector>

namespace {

const int BYTES = 1200000;
// The report failed after 60 to 90 pending sends. With no cap they take gigabytes.
const size_t MOST_PENDING = 256;

// Every message is a window on one long pattern, at a place that its sender and number decide.
// The pattern has no zero, since the report saw data turn to zeros.
const int PERIOD = 65521;
std::vector<unsigned char> pattern;

void make_pattern()
{
    pattern.resize(BYTES + PERIOD);
    unsigned state = 1;
    for (size_t i = 0; i < pattern.size(); i++) {
        state = state * 1103515245 + 12345;
        pattern[i] = 1 + (state >> 16) % 255;
    }
}

const unsigned char *content(int sender, int number)
{
    return &pattern[(sender * 7919L + number) % PERIOD];
}

struct Send {
    unsigned char *data;
    MPI_Request request;
};

void free_finished(std::deque<Send> &pending, size_t keep_at_most)
{
    while (!pending.empty()) {
        int done = 1;
        if (pending.size() > keep_at_most)
            MPI_Wait(&pending.front().request, MPI_STATUS_IGNORE);
        else
            MPI_Test(&pending.front().request, &done, MPI_STATUS_IGNORE);
        if (!done)
            return;
        delete[] pending.front().data;
        pending.pop_front();
    }
}

void send_all(int rank, int senders, int size, int messages, bool blocking)
{
    std::deque<Send> pending;
    for (int number = 0; number < messages; number++)
        for (int to = senders; to < size; to++) {
            Send send = {new unsigned char[BYTES], MPI_REQUEST_NULL};
            std::memcpy(send.data, content(rank, number), BYTES);
            if (blocking)
                MPI_Ssend(send.data, BYTES, MPI_BYTE, to, 0, MPI_COMM_WORLD);
            else
                MPI_Issend(send.data, BYTES, MPI_BYTE, to, 0, MPI_COMM_WORLD, &send.request);
            pending.push_back(send);
            free_finished(pending, MOST_PENDING);
        }
    free_finished(pending, 0);
}

bool is_intact(const unsigned char *got, int sender, int number)
{
    const unsigned char *expected = content(sender, number);
    if (std::memcmp(got, expected, BYTES) == 0)
        return true;
    int offset = 0;
    while (got[offset] == expected[offset])
        offset++;
    std::printf("WRONG: message %d of rank %d, offset %d: expected %d, got %d\n", number, sender,
                offset, expected[offset], got[offset]);
    return false;
}

bool receive_all(int senders, int messages)
{
    std::vector<unsigned char> room(size_t(senders) * BYTES);
    std::vector<MPI_Request> requests(senders, MPI_REQUEST_NULL);
    std::vector<int> received(senders);
    bool intact = true;
    for (int left = senders * messages; left > 0;)
        for (int from = 0; from < senders; from++) {
            unsigned char *data = &room[size_t(from) * BYTES];
            int done;
            if (received[from] == messages)
                continue;
            if (requests[from] == MPI_REQUEST_NULL)
                MPI_Irecv(data, BYTES, MPI_BYTE, from, 0, MPI_COMM_WORLD, &requests[from]);
            MPI_Test(&requests[from], &done, MPI_STATUS_IGNORE);
            if (done) {
                intact = intact && is_intact(data, from, received[from]);
                received[from]++;
                left--;
            }
        }
    if (intact)
        std::printf("expected and got %d intact messages from each sender\n", messages);
    return intact;
}

} // namespace

int main(int argc, char **argv)
{
    int rank, size, status = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    bool blocking = argc > 1 && !std::strcmp(argv[1], "ssend");
    int messages = argc > 2 ? std::atoi(argv[2]) : 1000, senders = size / 2;
    make_pattern();
    if (size < 2 || messages < 1) {
        std::puts("needs at least 2 ranks and 1 message");
        status = 77;
    } else if (rank < senders) {
        send_all(rank, senders, size, messages, blocking);
    } else {
        status = !receive_all(senders, messages);
    }
    MPI_Finalize();
    return status;
}
