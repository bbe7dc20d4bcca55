/* Follows the making of communicators, windows and files, and logs who belongs to each.
 *
 * The runner tells which of them are the same in two processes, from the calls that made them.
 */
#include "checker.h"

#include <sys/auxv.h>

static int contexts;
static bool has_world;

/* Returns what the call acts on, if we know it. */
struct context *context_of(const struct call *call)
{
    for (int i = 0; i < call->procedure->count; i++) {
        const struct parameter *each = &call->procedure->parameters[i];
        bool is_context = each->kind == COMM || each->kind == WIN || each->kind == FILE_HANDLE;
        if (is_context && each->mark != WRITTEN) {
            struct object *object = live_object(each->kind, value_at(call, i, 0));
            return object && object->context.id ? &object->context : NULL;
        }
    }
    return NULL;
}

/* Appends the members' ranks in MPI_COMM_WORLD, which are negative for those outside it. */
static void append_members(int (*get_group)(MPI_Comm, MPI_Group *), MPI_Comm comm, int size)
{
    MPI_Group group, world;
    int *ranks = calloc(2 * size + 1, sizeof *ranks);
    for (int i = 0; i < size; i++)
        ranks[i] = i;
    get_group(comm, &group);
    REAL(Comm_group)(MPI_COMM_WORLD, &world);
    REAL(Group_translate_ranks)(group, size, ranks, world, ranks + size);
    REAL(Group_free)(&group);
    REAL(Group_free)(&world);
    append_numbers(ranks + size, size);
    free(ranks);
}

static struct context measure(MPI_Comm comm)
{
    struct context context = {++contexts};
    int is_inter;
    REAL(Comm_test_inter)(comm, &is_inter);
    REAL(Comm_rank)(comm, &context.rank);
    REAL(Comm_size)(comm, &context.size);
    context.is_inter = is_inter;
    context.peers = context.size;
    if (is_inter)
        REAL(Comm_remote_size)(comm, &context.peers);
    return context;
}

void add_world(void)
{
    struct context *world = &add_object(COMM, WORD(MPI_COMM_WORLD))->context;
    *world = measure(MPI_COMM_WORLD);
    add_object(COMM, WORD(MPI_COMM_SELF))->context = measure(MPI_COMM_SELF);
    has_world = true;
    share_log_among(world->size);
    append("[\"world\",%d,%d,%d]\n", world->rank, world->size, world->id);
}

/* Logs a collective that has no data, root or operation to agree on. */
void log_plain_collective(struct call *call, const struct context *context)
{
    if (!context || !log_call(call))
        return;
    call->operations[0] = new_operation();
    append("[\"collective\",%d,%d,%d,null,null,null,null]\n", call->operations[0], context->id,
           !has(call, "request"));
}

static void check_grid(struct call *call, int size)
{
    word cells = 1;
    if (argument(call, "ndims") < 0)
        invalid(call, "is given a negative number of dimensions");
    for (int i = 0; i < argument(call, "ndims") && cells <= size; i++) {
        word length = element(call, "dims", i);
        if (length < 0) {
            invalid(call, "is given %lld as the length of dimension %d", length, i);
            return;
        }
        cells *= length;
    }
    if (cells > size)
        invalid(call, "is given a grid with more cells than the communicator's %d ranks", size);
}

static void check_making(struct call *call, const struct context *parent)
{
    word color = argument(call, "color");
    if (color < 0 && color != MPI_UNDEFINED)
        invalid(call, "is given %lld as `color`, which must be MPI_UNDEFINED if negative", color);
    if (has(call, "disp_unit") && argument(call, "disp_unit") <= 0)
        report(call, IF_REFUSED, "invalid-argument", "is given a `disp_unit` that is not positive");
    /* MPI_BOTTOM is a null pointer too, and a window that starts there reaches real addresses. */
    word size = argument(call, "size");
    if (is_named(call, "Win_create") && !argument(call, "base") && size > 0 &&
        size < (word)(uintptr_t)getauxval(AT_PHDR))
        invalid(call, "is given a null pointer as the base of %lld bytes", size);
    if (!parent)
        return;
    if (has(call, "root"))
        check_rank(call, "root", argument(call, "root"), parent->size);
    if (has(call, "local_leader"))
        check_rank(call, "local_leader", argument(call, "local_leader"), parent->size);
    if (is_named(call, "Cart_create"))
        check_grid(call, parent->size);
    if (is_named(call, "Cart_sub"))
        has_topology(call, MPI_CART, "Cartesian");
}

static void before_making(struct call *call)
{
    struct context *parent = context_of(call);
    check_making(call, parent);
    log_call(call);
    if (parent && !is_named(call, "Comm_create_group")) {
        claim_context(call, parent);
        log_plain_collective(call, parent);
    }
    if (has(call, "request"))
        prepare_request(call, (struct owner){0}, false)->is_collective = true;
}

static struct object *made_object(const struct call *call)
{
    for (int i = 0; i < call->procedure->count; i++) {
        const struct parameter *each = &call->procedure->parameters[i];
        if (each->mark == WRITTEN && each->kind != NO_HANDLE && each->kind != REQUEST)
            return live_object(each->kind, value_at(call, i, 0));
    }
    return NULL;
}

/* A window or a file has its communicator's ranks, and a pending duplicate must not be asked. */
static void inherit_context(struct call *call, struct object *made, const struct context *parent)
{
    if (!parent)
        return;
    made->context =
        (struct context){++contexts, parent->is_inter, parent->rank, parent->size, parent->peers};
    if (!call->number || !log_has_room())
        return;
    append("[\"copy\",%d,%d,%d]\n", call->number, made->context.id, parent->id);
    if (made->kind != WIN)
        return;
    void **allocated = AS(void **, argument(call, "baseptr"));
    word base = allocated ? WORD(*allocated) : argument(call, "base");
    bool is_dynamic = !has(call, "size");
    append("[\"window\",%d,%lld,%lld,%lld]\n", made->context.id, base,
           is_dynamic ? -1 : argument(call, "size"), is_dynamic ? 1 : argument(call, "disp_unit"));
}

static void after_making(struct call *call)
{
    struct object *made = call->has_failed ? NULL : made_object(call);
    struct context *parent = context_of(call);
    if (!made || made->context.id)
        return;
    if (made->kind != COMM || has(call, "request")) {
        inherit_context(call, made, parent);
        return;
    }
    MPI_Comm comm = AS(MPI_Comm, made->handle);
    made->context = measure(comm);
    /* A group of a session cannot be compared with the world's. */
    if (!has_world || has_sessions || !call->number || !log_has_room())
        return;
    append("[\"comm\",%d,%d,%d,%d,", call->number, made->context.id, parent ? parent->id : 0,
           made->context.rank);
    append_members(REAL(Comm_group), comm, made->context.size);
    append(",");
    if (made->context.is_inter)
        append_members(REAL(Comm_remote_group), comm, made->context.peers);
    else
        append("[]");
    append("]\n");
}

const struct family communicators = {before_making, after_making};
