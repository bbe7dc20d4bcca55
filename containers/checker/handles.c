/* Keeps the handles that the program holds or has freed. One that we never saw is no error. */
#include "checker.h"

static struct object *objects[16381];

static struct object **bucket_of(word handle)
{
    return &objects[(unsigned long long)handle % LENGTH(objects)];
}

struct object *find_object(enum kind kind, word handle)
{
    for (struct object *each = *bucket_of(handle); each; each = each->next)
        if (each->handle == handle && each->kind == kind)
            return each;
    return NULL;
}

struct object *live_object(enum kind kind, word handle)
{
    struct object *object = find_object(kind, handle);
    if (object && object->freeing && pthread_equal(object->freeing->thread, pthread_self()))
        return object;
    return object && object->references ? object : NULL;
}

/* It replaces what the handle stood for before. An object's address stays valid for ever. */
struct object *add_object(enum kind kind, word handle)
{
    struct object *object = find_object(kind, handle);
    if (!object) {
        object = calloc(1, sizeof *object);
        object->next = *bucket_of(handle);
        *bucket_of(handle) = object;
    }
    clear_blocks(&object->type.layout);
    *object = (struct object){.kind = kind, .handle = handle, .references = 1, .next = object->next};
    object->type.layout.unknown = object->type.is_committed = true;
    return object;
}

void each_object(struct call *call, void (*visit)(struct call *, struct object *))
{
    for (int i = 0; i < LENGTH(objects); i++)
        for (struct object *each = objects[i]; each; each = each->next)
            if (each->references)
                visit(call, each);
}

word null_handle(enum kind kind)
{
    switch (kind) {
    case COMM: return WORD(MPI_COMM_NULL);
    case DATATYPE: return WORD(MPI_DATATYPE_NULL);
    case OP: return WORD(MPI_OP_NULL);
    case GROUP: return WORD(MPI_GROUP_NULL);
    case WIN: return WORD(MPI_WIN_NULL);
    case FILE_HANDLE: return WORD(MPI_FILE_NULL);
    default: return WORD(MPI_REQUEST_NULL);
    }
}

const char *noun_of(enum kind kind)
{
    static const char *const nouns[] = {"",      "communicator", "datatype", "operation",
                                        "group", "window",       "file",     "request"};
    return nouns[kind];
}

/* This comes before the real call, after which another thread may be given the same handle. */
void before_update(struct call *call)
{
    const struct parameter *first = &call->procedure->parameters[0];
    if (first->mark != UPDATED || first->kind == NO_HANDLE || first->kind == REQUEST)
        return;
    struct object *object = live_object(first->kind, value_at(call, 0, 0));
    if (!object)
        return;
    if (is_named(call, "Type_commit")) {
        call->updated = object;
    } else if (object->made.name) {
        call->updated = object;
        object->references--;
        object->freed = origin_of(call);
        object->freeing = call;
    } else if (first->kind != GROUP) {
        invalid(call, "is given a predefined %s, which cannot be freed", noun_of(first->kind));
    }
}

void after_update(struct call *call)
{
    struct object *object = call->updated;
    if (!object)
        return;
    word handle = value_at(call, 0, 0);
    if (object->freeing == call) {
        object->freeing = NULL;
        if (call->has_failed && handle == object->handle) /* as when a callback refuses */
            object->references++;
    } else if (is_named(call, "Type_commit") && !call->has_failed && handle != object->handle) {
        struct object *moved = add_object(DATATYPE, handle);
        moved->made = object->made;
        moved->may_leak = object->may_leak;
        moved->type = object->type;
        moved->type.layout = copy_blocks(&object->type.layout);
        object->references--;
        object->freed = origin_of(call);
    }
}

static void note_handle(struct call *call, enum kind kind, word handle)
{
    /* These may return a handle that the program already has. */
    bool is_query = kind == GROUP || name_has(call, "_get_") || name_has(call, "f90") ||
                    is_named(call, "Type_match_size");
    struct object *object = live_object(kind, handle);
    if (handle == null_handle(kind) || (object && !object->made.name))
        return;
    if (object && is_query) {
        if (!is_named(call, "Comm_get_parent"))
            object->references++;
        return;
    }
    object = add_object(kind, handle);
    object->made = origin_of(call);
    object->may_leak = kind == GROUP || !is_query;
}

/* Returns how many types MPI_Type_get_contents has written. It may have had room for more. */
static word types_contained(const struct call *call)
{
    MPI_Datatype type = AS(MPI_Datatype, argument(call, "datatype"));
    int combiner;
    if (has(call, "max_large_counts")) {
        int (*envelope)(MPI_Datatype, MPI_Count *, MPI_Count *, MPI_Count *, MPI_Count *, int *) =
            CACHED(library_function, "PMPI_Type_get_envelope_c");
        MPI_Count integers, addresses, counts, types = 0;
        envelope(type, &integers, &addresses, &counts, &types, &combiner);
        return types;
    }
    int integers, addresses, types = 0;
    REAL(Type_get_envelope)(type, &integers, &addresses, &types, &combiner);
    return types;
}

void note_made_handles(struct call *call)
{
    for (int i = 0; i < call->procedure->count; i++) {
        const struct parameter *each = &call->procedure->parameters[i];
        if (each->kind == NO_HANDLE || each->kind == REQUEST || each->mark != WRITTEN)
            continue;
        word count = each->shape == ARRAY ? types_contained(call) : 1;
        for (word j = 0; j < count; j++)
            note_handle(call, each->kind, value_at(call, i, j));
    }
}

void report_leak(struct call *call, struct object *object)
{
    if (object->may_leak)
        report_about(call, object->made, DOUBTFUL, "leak", "makes %s %s that is never %s",
                     object->kind == OP ? "an" : "a", noun_of(object->kind),
                     object->kind == FILE_HANDLE ? "closed" : "freed");
}
