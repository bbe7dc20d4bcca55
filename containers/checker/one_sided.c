/* One-sided accesses and the calls that open and close their epochs, which the runner follows. */
#include "checker.h"

static const char *effect_of(const struct call *call)
{
    if (has(call, "op"))
        return name_of_op(argument(call, "op"));
    if (is_named(call, "Compare_and_swap"))
        return "swap";
    return name_has(call, "put") ? "put" : "get";
}

/* Returns the type of the origin's side, whose count is in `count`. */
static const struct datatype *check_origin(struct call *call, const char **count)
{
    const struct datatype *type = NULL;
    bool is_single = has(call, "datatype"), is_get = !strcmp(effect_of(call), "get");
    if (has(call, "result_addr")) {
        *count = is_single ? NULL : "result_count";
        type = check_buffer(call, &call->written, "result_addr", *count,
                            either(call, "datatype", "result_datatype"));
    }
    if (has(call, "op") && argument(call, "op") == WORD(MPI_NO_OP))
        return type;
    *count = is_single ? NULL : "origin_count";
    if (has(call, "compare_addr"))
        check_buffer(call, &call->read, "compare_addr", NULL, "datatype");
    return check_buffer(call, is_get ? &call->written : &call->read, "origin_addr", *count,
                        either(call, "datatype", "origin_datatype"));
}

static void check_accumulation(struct call *call, const struct datatype *type)
{
    word op = argument(call, "op");
    if (check_handle(call, OP, "op", op) && !*name_of_op(op))
        invalid(call, "is given an operation of the program's own, which it does not take");
    if (op == WORD(MPI_NO_OP) && !has(call, "result_addr"))
        invalid(call, "is given MPI_NO_OP, which is only for calls that fetch");
    check_op_on_type(call, op, type);
}

static void log_access(struct call *call, int window, word count, const struct datatype *type,
                       word target_count, const struct datatype *target_type)
{
    struct blocks target = {0};
    if (!log_call(call))
        return;
    add_elements(&target, 0, target_count, target_type);
    sort_blocks(&target);
    call->operations[0] = new_operation();
    append("[\"access\",%d,%d,%lld,%lld,\"%s\",[%lld,%d],[%lld,%d],%llu,", call->operations[0],
           window, argument(call, "target_rank"), argument(call, "target_disp"), effect_of(call),
           count, type ? type->id : 0, target_count, target_type ? target_type->id : 0,
           (unsigned long long)checksum(&call->read));
    append_blocks(&target);
    append(",");
    append_blocks(&call->read);
    append(",");
    append_blocks(&call->written);
    append("]\n");
    clear_blocks(&target);
}

static word bytes_in(word count, word type)
{
    MPI_Count size = 0;
    if (live_object(DATATYPE, type))
        REAL(Type_size_x)(AS(MPI_Datatype, type), &size);
    return count * size;
}

/* As with a receive, the buffer may have more room than what is fetched. */
static bool fills_its_buffer(const struct call *call)
{
    if (has(call, "datatype"))
        return true;
    word room = bytes_in(argument(call, either(call, "result_count", "origin_count")),
                         argument(call, either(call, "result_datatype", "origin_datatype")));
    return room <= bytes_in(argument(call, "target_count"), argument(call, "target_datatype"));
}

static void before_access(struct call *call)
{
    const struct context *window = context_of(call);
    const char *count = NULL, *target_type = either(call, "datatype", "target_datatype");
    word target = argument(call, "target_rank");
    word target_count = has(call, "datatype") ? 1 : argument(call, "target_count");
    if (!window || target == MPI_PROC_NULL)
        return;
    check_rank(call, "target_rank", target, window->size);
    const struct datatype *type = check_origin(call, &count);
    const struct datatype *remote =
        check_data(call, "target_count", target_count, target_type, argument(call, target_type));
    if (has(call, "op"))
        check_accumulation(call, remote);
    if (call->is_invalid)
        return;
    if (call->written.count && !fills_its_buffer(call)) {
        clear_blocks(&call->written);
        call->written.unknown = true;
    }
    check_overlaps(call, &call->read, &call->written);
    log_access(call, window->id, count ? argument(call, count) : 1, type, target_count, remote);
    /* Where the result replaces the operand, the library changes what it also reads. */
    if (blocks_overlap(&call->read, &call->written))
        clear_blocks(&call->read);
    struct owner owner = {NULL, window->id, target};
    if (has(call, "request"))
        prepare_request(call, owner, false)->is_one_sided = true;
    else
        hold_buffers(origin_of(call), owner, &call->read, &call->written, false);
}

const struct family accesses = {before_access, .checks_its_data = true};

/* Appends the ranks that the members of the call's group have in its window. */
static void append_group(const struct call *call)
{
    MPI_Group group = AS(MPI_Group, argument(call, "group")), whole;
    int size;
    if (!has(call, "group") || !live_object(GROUP, WORD(group))) {
        append("null");
        return;
    }
    REAL(Group_size)(group, &size);
    int *ranks = calloc(2 * size + 1, sizeof *ranks);
    for (int i = 0; i < size; i++)
        ranks[i] = i;
    REAL(Win_get_group)(AS(MPI_Win, argument(call, "win")), &whole);
    if (size)
        REAL(Group_translate_ranks)(group, size, ranks, whole, ranks + size);
    REAL(Group_free)(&whole);
    append_numbers(ranks + size, size);
    free(ranks);
}

static void log_epoch(struct call *call, const struct context *window)
{
    word assertion = argument(call, "assert");
    if (!log_call(call))
        return;
    append("[\"epoch\",%d,", window->id);
    append(has(call, "rank") ? "%lld," : "null,", argument(call, "rank"));
    append("%d,%d,%d,", has(call, "lock_type") && argument(call, "lock_type") == MPI_LOCK_EXCLUSIVE,
           !!(assertion & MPI_MODE_NOPRECEDE), !!(assertion & MPI_MODE_NOSUCCEED));
    append_group(call);
    append("]\n");
}

static bool completes_accesses(const struct call *call)
{
    return name_has(call, "fence") || name_has(call, "unlock") || name_has(call, "flush") ||
           name_has(call, "complete") || name_has(call, "free");
}

static struct owner owner_of(const struct call *call, const struct context *window)
{
    return (struct owner){NULL, window->id, has(call, "rank") ? argument(call, "rank") : EVERY_TARGET};
}

static void before_epoch(struct call *call)
{
    struct context *window = context_of(call);
    word lock = argument(call, "lock_type");
    if (!window || (has(call, "rank") && argument(call, "rank") == MPI_PROC_NULL))
        return;
    if (has(call, "rank"))
        check_rank(call, "rank", argument(call, "rank"), window->size);
    if (has(call, "lock_type") && lock != MPI_LOCK_SHARED && lock != MPI_LOCK_EXCLUSIVE)
        invalid(call, "is given %lld as `lock_type`, which is no kind of lock", lock);
    if (!is_named(call, "Win_test"))
        log_epoch(call, window);
    if (is_named(call, "Win_fence") || is_named(call, "Win_free"))
        log_plain_collective(call, window);
    if (completes_accesses(call))
        verify_buffers(call, owner_of(call, window), CERTAIN);
    if (is_named(call, "Win_free"))
        release_buffers(call, owner_of(call, window), false);
}

static void after_epoch(struct call *call)
{
    const struct context *window = is_named(call, "Win_free") ? NULL : context_of(call);
    if (!window)
        return;
    if (is_named(call, "Win_test") && !call->has_failed && element(call, "flag", 0))
        log_epoch(call, window);
    if (completes_accesses(call))
        release_buffers(call, owner_of(call, window), !call->has_failed);
}

const struct family epochs = {before_epoch, after_epoch};
