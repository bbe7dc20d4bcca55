/* More legal uses of MPI, on 4 ranks: handles that change, arguments that count on one rank only,
 * and callbacks that call MPI. The checker must have nothing to say. */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define IGNORE_ALL MPI_STATUSES_IGNORE
static int rank, size, left, right;

/* Open MPI hands back a new handle if the earlier message has not left. */
static void restarted_sends(void)
{
    enum { LENGTH = 100000, ROOM = 6 * (LENGTH + MPI_BSEND_OVERHEAD) };
    static char data[LENGTH], room[ROOM];
    void *detached;
    int length;
    MPI_Request requests[2];
    MPI_Buffer_attach(room, ROOM);
    for (int i = 0; i < 2; i++)
        MPI_Bsend_init(data, LENGTH, MPI_CHAR, 1, i, WORLD, &requests[i]);
    for (int i = 0; i < 2 && rank == 0; i++)
        MPI_Startall(2, requests), MPI_Waitall(2, requests, IGNORE_ALL);
    for (int i = 0; i < 2 && rank == 0; i++)
        MPI_Start(&requests[i]), MPI_Wait(&requests[i], IGNORE);
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    MPI_Barrier(WORLD);
    for (int i = 0; i < 6 && rank == 1; i++)
        MPI_Recv(data, LENGTH, MPI_CHAR, 0, i % 2, WORLD, IGNORE);
    MPI_Buffer_detach(&detached, &length);
#ifdef MPI_BUFFER_AUTOMATIC
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    MPI_Bsend(data, 1, MPI_CHAR, right, 2, WORLD), MPI_Recv(data, 1, MPI_CHAR, left, 2, WORLD, IGNORE);
    MPI_Buffer_detach(&detached, &length);
#endif
}

static void decoded_types(void)
{
    int lengths[] = {1, 1, 1}, integers[8], data[16] = {0};
    MPI_Aint starts[] = {0, 16, 32}, addresses[8];
    MPI_Datatype pair, triple, whole, found[8], real;
    MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_contiguous(3, MPI_INT, &triple);
    MPI_Type_create_struct(3, lengths, starts, (MPI_Datatype[]){pair, triple, triple}, &whole);
    MPI_Type_get_contents(whole, 4, 3, 3, integers, addresses, found);
    for (int i = 0; i < 3; i++)
        MPI_Type_free(&found[i]);
#if MPI_VERSION >= 4
    MPI_Count counts[8];
    MPI_Type_get_contents_c(whole, 4, 3, 0, 3, integers, addresses, counts, found);
    for (int i = 0; i < 3; i++)
        MPI_Type_free(&found[i]);
#endif
    MPI_Type_commit(&triple), MPI_Type_commit(&triple), MPI_Bcast(data, 1, triple, 0, WORLD);
    MPI_Type_free(&pair), MPI_Type_free(&triple);
    MPI_Type_get_contents(whole, 4, 3, 3, integers, addresses, found);
    MPI_Type_commit(&found[1]), MPI_Bcast(data, 1, found[1], 0, WORLD);
    for (int i = 0; i < 3; i++)
        MPI_Type_free(&found[i]);
    MPI_Type_free(&whole);
    MPI_Type_match_size(MPI_TYPECLASS_INTEGER, 4, &real), MPI_Bcast(data, 1, real, 0, WORLD);
    MPI_Type_create_f90_real(6, MPI_UNDEFINED, &real), MPI_Bcast(data, 1, real, 0, WORLD);
    MPI_Type_create_resized(MPI_INT, 0, -4, &whole), MPI_Type_commit(&whole);
    MPI_Gather(&rank, 1, MPI_INT, data + 8, 1, whole, 0, WORLD), MPI_Type_free(&whole);
}

static int drain(MPI_Comm comm, int key, void *value, void *state)
{
    int own;
    MPI_Comm_rank(comm, &own);
    MPI_Recv(&own, 1, MPI_INT, left, 0, comm, IGNORE);
    return MPI_Barrier(comm);
}

static int measure_type(MPI_Datatype type, int key, void *value, void *state)
{
    return MPI_Type_size(type, &key);
}

static int ask_window(MPI_Win window, int key, void *value, void *state)
{
    return MPI_Win_get_attr(window, MPI_WIN_BASE, &value, &key);
}

static void add(void *in, void *out, int *count, MPI_Datatype *type)
{
    int bytes;
    MPI_Type_size(*type, &bytes);
    for (int i = 0; i < *count * bytes / (int)sizeof(int); i++)
        ((int *)out)[i] += ((int *)in)[i];
}

/* An object is still there while its attributes are deleted, or an operation uses it. */
static void callbacks_of_freed_objects(void)
{
    static int sent, sum[2], *memory;
    int key;
    MPI_Comm comm;
    MPI_Datatype type;
    MPI_Win window;
    MPI_Request request;
    MPI_Op op;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, drain, &key, NULL);
    MPI_Comm_set_attr(comm, key, NULL), MPI_Comm_free_keyval(&key);
    MPI_Buffer_attach(malloc(1024), 1024), MPI_Bsend(&sent, 1, MPI_INT, right, 0, comm);
    MPI_Buffer_detach(&memory, &key), free(memory);
    MPI_Comm_free(&comm);
    MPI_Type_contiguous(2, MPI_INT, &type), MPI_Type_commit(&type);
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, measure_type, &key, NULL);
    MPI_Type_set_attr(type, key, NULL), MPI_Type_free_keyval(&key);
    MPI_Op_create(add, 1, &op);
    MPI_Iallreduce(MPI_IN_PLACE, sum, 1, type, op, WORLD, &request);
    MPI_Type_free(&type), MPI_Op_free(&op), MPI_Wait(&request, IGNORE);
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, ask_window, &key, NULL);
    MPI_Win_set_attr(window, key, NULL), MPI_Win_free_keyval(&key), MPI_Win_free(&window);
}

static int describe(void *state, MPI_Status *status)
{
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements(status, MPI_INT, 0);
}

static int finish(void *inner)
{
    return MPI_Wait(inner, IGNORE);
}

static int ignore_cancel(void *state, int is_complete)
{
    return MPI_SUCCESS;
}

static void odd_requests(void)
{
    int in[2], out[2] = {0}, flag, index;
    MPI_Request requests[4], inner;
    MPI_Message message;
    MPI_Irecv(in, 1, MPI_INT, left, 3, WORLD, &inner), MPI_Send(out, 1, MPI_INT, right, 3, WORLD);
    MPI_Grequest_start(describe, finish, ignore_cancel, &inner, requests);
    MPI_Grequest_complete(requests[0]), MPI_Wait(requests, IGNORE);
    /* All of these are complete at once, and may share a handle. */
    MPI_Irecv(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[0]);
    MPI_Ibarrier(MPI_COMM_SELF, &requests[1]);
    MPI_Isend(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[2]);
    MPI_Iallreduce(in, out, 0, MPI_INT, MPI_SUM, WORLD, &requests[3]);
    MPI_Request_free(&requests[2]), MPI_Waitall(4, requests, IGNORE_ALL);
    MPI_Send_init(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[0]);
    MPI_Recv_init(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[1]);
    for (int i = 0; i < 2; i++)
        MPI_Startall(2, requests), MPI_Waitall(2, requests, IGNORE_ALL);
    MPI_Testany(2, requests, &index, &flag, IGNORE);
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    MPI_Recv_init(in, 1, MPI_INT, MPI_ANY_SOURCE, 4, WORLD, requests);
    MPI_Start(requests), MPI_Cancel(requests), MPI_Wait(requests, IGNORE), MPI_Barrier(WORLD);
    MPI_Start(requests), MPI_Ssend(out, 1, MPI_INT, right, 4, WORLD), MPI_Wait(requests, IGNORE);
    MPI_Request_free(requests);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, IGNORE);
    MPI_Imrecv(in, 1, MPI_INT, &message, requests), MPI_Wait(requests, IGNORE);
    MPI_Issend(out, 1, MPI_INT, rank, 5, WORLD, requests);
    MPI_Mprobe(rank, MPI_ANY_TAG, WORLD, &message, IGNORE);
    MPI_Imrecv(in, 2, MPI_INT, &message, &requests[1]), MPI_Waitall(2, requests, IGNORE_ALL);
    MPI_Waitall(0, NULL, IGNORE_ALL);
}

static void odd_communicators(void)
{
    int value = 0, all[4], none[4] = {0}, first = 0;
    MPI_Comm comm, point;
    MPI_Group world, again, one;
    MPI_Comm_group(WORLD, &world), MPI_Comm_group(WORLD, &again), MPI_Group_free(&again);
    MPI_Group_incl(world, 0, NULL, &one), MPI_Group_free(&one);
    MPI_Group_excl(world, 1, &first, &one);
    MPI_Comm_create(WORLD, rank ? one : MPI_GROUP_EMPTY, &comm);
    if (rank) {
        MPI_Comm_free(&comm), MPI_Comm_create_group(WORLD, one, 1, &comm);
        MPI_Barrier(comm), MPI_Comm_free(&comm);
    }
    MPI_Group_free(&one), MPI_Group_free(&world);
    MPI_Cart_create(WORLD, 2, (int[]){2, 2}, (int[]){1, 0}, 0, &comm);
    MPI_Neighbor_allgather(&value, 1, MPI_INT, all, 1, MPI_INT, comm);
    MPI_Cart_sub(comm, none, &point), MPI_Comm_free(&comm);
    if (point != MPI_COMM_NULL)
        MPI_Comm_free(&point);
    /* Rank 0 only sends, rank 1 only receives, and the others have no edges. */
    MPI_Dist_graph_create_adjacent(WORLD, rank == 1, &first, MPI_UNWEIGHTED, rank == 0, (int[]){1},
                                   MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm);
    MPI_Neighbor_alltoall(&value, 1, MPI_INT, all, 1, MPI_INT, comm), MPI_Comm_free(&comm);
    MPI_Alltoallv(all, none, none, MPI_INT, &value, none, none, MPI_INT, WORLD);
    MPI_Reduce_scatter(all, rank ? NULL : &value, (int[]){1, 0, 0, 0}, MPI_INT, MPI_SUM, WORLD);
    MPI_Scatterv(none, (int[]){2, 2, 2, 2}, none, MPI_INT, all, 2, MPI_INT, 0, WORLD);
}

static void odd_windows(void)
{
    static int cell, one = 1, result, fetched[3];
    MPI_Aint address, addresses[4];
    MPI_Win window;
    MPI_Request request;
    MPI_Get_address(&cell, &address);
    MPI_Allgather(&address, 1, MPI_AINT, addresses, 1, MPI_AINT, WORLD);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_attach(window, &cell, sizeof cell), MPI_Barrier(WORLD);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    MPI_Rput(&one, 1, MPI_INT, right, addresses[right], 1, MPI_INT, window, &request);
    MPI_Win_flush(right, window), one++, MPI_Wait(&request, IGNORE);
    MPI_Fetch_and_op(NULL, &result, MPI_INT, right, addresses[right], MPI_NO_OP, window);
    MPI_Put(&one, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, window);
    MPI_Win_unlock_all(window), MPI_Barrier(WORLD);
    MPI_Win_detach(window, &cell), MPI_Win_free(&window);
    MPI_Win_create(rank ? NULL : &cell, rank ? 0 : sizeof cell, 1, MPI_INFO_NULL, WORLD, &window);
    /* Each fetches less than it has room for. */
    MPI_Win_fence(0, window);
    MPI_Get(&fetched[0], 2, MPI_INT, 0, 0, 1, MPI_INT, window);
    MPI_Get(&fetched[1], 2, MPI_INT, 0, 0, 1, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Win_post(MPI_GROUP_EMPTY, 0, window), MPI_Win_start(MPI_GROUP_EMPTY, 0, window);
    MPI_Win_complete(window), MPI_Win_wait(window), MPI_Win_free(&window);
}

static MPI_Request last;

/* Meanwhile the other ranks are in MPI_Finalize, or wait for this one. */
static int answer_late(MPI_Comm self, int key, void *value, void *state)
{
    if (rank == 0)
        sleep(2), MPI_Send(&key, 1, MPI_INT, 1, 9, WORLD);
    return MPI_Wait(&last, IGNORE);
}

static void finalize(void)
{
    MPI_Finalize();
}

/* The library may refuse this, and is then at fault itself. */
static void spawn(char *program)
{
    MPI_Comm children;
    MPI_Comm_get_parent(&children);
    if (children == MPI_COMM_NULL && rank == 0)
        MPI_Comm_spawn_multiple(1, &program, (char **[]){(char *[]){"spawn", NULL}}, (int[]){1},
                                (MPI_Info[]){MPI_INFO_NULL}, 0, WORLD, &children, MPI_ERRCODES_IGNORE);
    else if (children == MPI_COMM_NULL)
        MPI_Comm_spawn_multiple(-1, NULL, NULL, NULL, NULL, 0, WORLD, &children, MPI_ERRCODES_IGNORE);
    MPI_Comm_disconnect(&children);
}

int main(int argc, char **argv)
{
    static int received;
    int key;
    MPI_Init(NULL, NULL);
    atexit(finalize);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    if (argc > 1)
        return spawn(argv[0]), 0;
    restarted_sends(), decoded_types(), callbacks_of_freed_objects(), odd_requests();
    odd_communicators(), odd_windows();
    MPI_Irecv(&received, 1, MPI_INT, rank == 1 ? 0 : MPI_PROC_NULL, 9, WORLD, &last);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, answer_late, &key, NULL);
    return MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}
