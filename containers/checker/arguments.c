/* Checks the arguments that many calls share: handles, counts, buffers, ranks and tags. */
#include "checker.h"

enum { FIRST_PAGE = 4096, LEAST_TAG_LIMIT = 32767 };

/* Returns the object, if it is one that we know. */
struct object *check_handle(struct call *call, enum kind kind, const char *parameter, word handle)
{
    struct object *object = find_object(kind, handle);
    if (handle == null_handle(kind) || !handle) {
        invalid(call, "is given a null %s as `%s`", noun_of(kind), parameter);
        return NULL;
    }
    if (!object) {
        report(call, SUSPECTED, "invalid-argument", "is given as `%s` no %s that we saw made",
               parameter, noun_of(kind));
        return NULL;
    }
    if (!live_object(kind, handle)) {
        /* A call that we do not wrap may have made another object with this handle. And a library
         * may put off an object's callbacks until the operations on it are complete. */
        report_about(call, object->freed, depth > 1 ? SUSPECTED : IF_REFUSED, "invalid-argument",
                     "is given as `%s` a %s that has been freed", parameter, noun_of(kind));
        return NULL;
    }
    return object;
}

const struct datatype *check_data(struct call *call, const char *count_name, word count,
                                  const char *type_name, word type)
{
    if (count < 0)
        invalid(call, "is given %lld as `%s`, which must not be negative", count, count_name);
    if (count == 0 && !live_object(DATATYPE, type))
        return NULL; /* many programs and libraries take any datatype for no data */
    struct object *object = check_handle(call, DATATYPE, type_name, type);
    if (object && !object->type.is_committed)
        report_about(call, object->made, count ? CERTAIN : IF_REFUSED, "invalid-argument",
                     "is given as `%s` a datatype that has not been committed", type_name);
    return object ? &object->type : NULL;
}

/* MPI_BOTTOM is a null pointer too, but its datatype then holds addresses. */
void check_memory(struct call *call, struct blocks *memory, const char *buffer)
{
    bool repeats = sort_blocks(memory);
    if (memory->count && !argument(call, buffer) && memory->items[0].start >= 0 &&
        memory->items[0].start < FIRST_PAGE) {
        invalid(call, "is given a null pointer as `%s`, with data to transfer", buffer);
        clear_blocks(memory);
    } else if (repeats && memory == &call->written) {
        report(call, CERTAIN, "buffer-overlap", "would write some bytes of `%s` twice", buffer);
    }
}

/* Checks three parameters that describe a buffer, and adds its bytes to `memory`. */
const struct datatype *check_buffer(struct call *call, struct blocks *memory, const char *buffer,
                                    const char *count, const char *type_name)
{
    word elements = count ? argument(call, count) : 1;
    const struct datatype *type =
        check_data(call, count, elements, type_name, argument(call, type_name));
    add_elements(memory, argument(call, buffer), elements, type);
    check_memory(call, memory, buffer);
    return type;
}

void check_rank(struct call *call, const char *parameter, word rank, int size)
{
    if (rank < 0 || rank >= size)
        invalid(call, "is given %lld as `%s`, but the ranks are 0 to %d", rank, parameter, size - 1);
}

void check_tag(struct call *call, const char *parameter, bool may_be_any)
{
    word tag = argument(call, parameter);
    int *limit, is_set = 0;
    if (tag < 0 && !(may_be_any && tag == MPI_ANY_TAG))
        invalid(call, "is given %lld as `%s`, which must not be negative", tag, parameter);
    if (tag > LEAST_TAG_LIMIT && !has_sessions)
        REAL(Comm_get_attr)(MPI_COMM_WORLD, MPI_TAG_UB, &limit, &is_set);
    if (is_set && tag > *limit)
        invalid(call, "is given %lld as `%s`, but MPI_TAG_UB is %d", tag, parameter, *limit);
}

static bool may_be_null(const struct call *call, const struct parameter *parameter)
{
    /* Only the leaders' count. */
    if (!strcmp(parameter->name, "peer_comm") || !strcmp(parameter->name, "remote_group"))
        return true;
    return is_named(call, "Abort") || name_has(call, "_get_name") ||
           (parameter->kind == FILE_HANDLE && name_has(call, "errhandler"));
}

static bool is_ignored(const struct call *call, const struct parameter *parameter)
{
    if (parameter->is_root_only) {
        const struct context *comm = context_of(call);
        return !comm || argument(call, "root") != (comm->is_inter ? MPI_ROOT : comm->rank);
    }
#ifdef MPI_BUFFER_AUTOMATIC
    if (parameter->mark == NOT_NEGATIVE && name_has(call, "attach"))
        return argument(call, "buffer") == WORD(MPI_BUFFER_AUTOMATIC);
#endif
    return false;
}

static void check_parameter(struct call *call, int position)
{
    const struct parameter *each = &call->procedure->parameters[position];
    word value = call->values[position];
    bool is_data = each->kind == DATATYPE || each->kind == OP || each->mark == NOT_NEGATIVE;
    if ((is_data && call->procedure->family->checks_its_data) || is_ignored(call, each))
        return;
    if (each->shape == POINTER && !value && each->width) {
        bool is_status = !strcmp(each->name, "status");
        if (is_status ? WORD(MPI_STATUS_IGNORE) != 0 : each->kind || each->mark == WRITTEN)
            invalid(call, "is given a null pointer as `%s`", each->name);
    } else if (each->mark == NOT_NEGATIVE && value < 0) {
        invalid(call, "is given %lld as `%s`, which must not be negative", value, each->name);
    } else if (each->kind != NO_HANDLE && each->kind != REQUEST && each->shape != ARRAY &&
               each->mark != WRITTEN && !may_be_null(call, each)) {
        word handle = value_at(call, position, 0);
        bool is_unused = each->kind == DATATYPE && has(call, "count") && !argument(call, "count");
        if (!is_unused)
            check_handle(call, each->kind, each->name, handle);
    }
}

void check_arguments(struct call *call)
{
    for (int i = 0; i < call->procedure->count; i++)
        check_parameter(call, i);
}
