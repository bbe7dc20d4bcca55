/* Leads each call through the checks, before and after the real one, and reads its arguments. */
#include "checker.h"

#include <errno.h>

__thread int depth;
static pthread_mutex_t checker_mutex = PTHREAD_MUTEX_INITIALIZER;
static __thread bool holds_the_lock;

void lock_checker(void)
{
    pthread_mutex_lock(&checker_mutex);
    holds_the_lock = true;
}

void unlock_checker(void)
{
    flush_log();
    holds_the_lock = false;
    pthread_mutex_unlock(&checker_mutex);
}

static void check_before(struct call *call)
{
    thread_enters(call);
    watch_buffers(depth > 1);
    check_arguments(call);
    if (call->procedure->family->before)
        call->procedure->family->before(call);
    before_update(call);
}

/* Returns the real procedure. */
void *enter(struct call *call, struct procedure *procedure, word *values, void *caller)
{
    int cause = errno;
    *call = (struct call){.procedure = procedure, .name = procedure->name, .values = values};
    call->thread = pthread_self();
    if (!procedure->real)
        procedure->real = library_function(procedure->symbol);
    if (!procedure->real) {
        fprintf(stderr, "mpi-matrix's checker cannot find %s in the MPI\n", procedure->symbol);
        abort();
    }
    depth++;
    if (!holds_the_lock && !is_library_code(caller)) {
        find_python_site(call);
        lock_checker();
        call->is_checked = open_log() && check_lifetime(call);
        if (call->is_checked)
            check_before(call);
        unlock_checker();
    }
    errno = cause;
    return procedure->real;
}

static void check_after(struct call *call)
{
    thread_leaves(call);
    watch_buffers(true);
    after_update(call);
    if (call->has_failed)
        log_call(call);
    else
        note_made_handles(call);
    if (call->procedure->family->after)
        call->procedure->family->after(call);
    note_made_request(call);
    if (call->number)
        append("[\"return\",%d,%d]\n", call->number, call->has_failed);
    clear_blocks(&call->read);
    clear_blocks(&call->written);
}

int leave(struct call *call, int error)
{
    int cause = errno;
    if (call->is_checked) {
        call->has_failed = error != MPI_SUCCESS;
        lock_checker();
        check_after(call);
        unlock_checker();
    }
    depth--;
    errno = cause;
    return error;
}

bool is_named(const struct call *call, const char *name)
{
    return !strcmp(call->name, name);
}

bool name_has(const struct call *call, const char *part)
{
    return strcasestr(call->name, part) != NULL;
}

static int position_of(const struct call *call, const char *parameter)
{
    for (int i = 0; i < call->procedure->count; i++)
        if (!strcmp(call->procedure->parameters[i].name, parameter))
            return i;
    return -1;
}

bool has(const struct call *call, const char *parameter)
{
    return position_of(call, parameter) >= 0;
}

const char *either(const struct call *call, const char *parameter, const char *otherwise)
{
    return has(call, parameter) ? parameter : otherwise;
}

/* Returns 0 for a parameter that the procedure lacks. */
word argument(const struct call *call, const char *parameter)
{
    int position = position_of(call, parameter);
    return position < 0 ? 0 : call->values[position];
}

/* Returns what a pointer or an array holds, or 0 if it is null. A scalar stands for all indices. */
word value_at(const struct call *call, int position, word index)
{
    const struct parameter *parameter = &call->procedure->parameters[position];
    word value = call->values[position];
    if (parameter->shape == SCALAR || !value)
        return value;
    return parameter->width == 4 ? AS(int32_t *, value)[index] : AS(int64_t *, value)[index];
}

word element(const struct call *call, const char *parameter, word index)
{
    int position = position_of(call, parameter);
    return position < 0 ? 0 : value_at(call, position, index);
}

void replace_argument(struct call *call, const char *parameter, void *value)
{
    call->values[position_of(call, parameter)] = WORD(value);
}
