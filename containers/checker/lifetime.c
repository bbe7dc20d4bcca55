/* The start and the end of MPI in a process, and the calls that change what our rules assume. */
#include "checker.h"

bool has_sessions, has_send_buffer;
static bool has_begun, has_ended, has_checked_requests;
static struct call *finalizing;
static int open_sessions;

static void note_exit(int status, void *unused)
{
    if (depth || !is_logging())
        return;
    lock_checker();
    append("[\"exit\",%d]\n", status);
    unlock_checker();
}

static void check_requests(void)
{
    if (!has_checked_requests && !has_sessions)
        each_object(finalizing, report_pending);
    has_checked_requests = true;
}

static int copy_nothing(MPI_Comm comm, int key, void *state, void *in, void *out, int *is_copied)
{
    *is_copied = 0;
    return MPI_SUCCESS;
}

static int after_the_callbacks(MPI_Comm comm, int key, void *value, void *state)
{
    if (!finalizing || !is_logging())
        return MPI_SUCCESS;
    lock_checker();
    check_requests();
    note("callbacks done");
    unlock_checker();
    return MPI_SUCCESS;
}

/* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, whose callbacks may still
 * communicate. Fortran sets them where we cannot see it, but the oldest is deleted last. */
static void set_the_first_attribute(void)
{
    int key;
    REAL(Comm_create_keyval)(copy_nothing, after_the_callbacks, &key, NULL);
    REAL(Comm_set_attr)(MPI_COMM_SELF, key, NULL);
    REAL(Comm_free_keyval)(&key);
}

static void begin_world(void)
{
    int level;
    has_begun = true;
    add_world();
    add_predefined_handles();
    REAL(Query_thread)(&level);
    set_thread_level(level);
    set_the_first_attribute();
    on_exit(note_exit, NULL);
}

/* Returns whether the call can be checked. Outside MPI's life, we may ask the library nothing. */
bool check_lifetime(struct call *call)
{
    int is_initialized = 0;
    if (is_named(call, "Session_init") && !has_sessions) {
        has_sessions = true;
        note("sessions");
    }
    if (!has_begun && depth == 1)
        REAL(Initialized)(&is_initialized);
    if (is_initialized)
        begin_world();
    if ((has_begun && !has_ended) || open_sessions || is_named(call, "Session_init"))
        return true;
    if (!has_begun && (is_named(call, "Init") || is_named(call, "Init_thread")))
        return true;
    if (!has_sessions && depth == 1 && !is_named(call, "Abort"))
        report(call, call->procedure->family == &queries ? IF_REFUSED : CERTAIN, "outside-mpi",
               has_ended ? "is called after MPI_Finalize" : "is called before MPI_Init");
    return false;
}

static void before_lifetime(struct call *call)
{
    if (name_has(call, "attach")) {
        has_send_buffer = true;
    } else if (name_has(call, "errhandler")) {
        static bool is_noted;
        if (argument(call, "errhandler") != WORD(MPI_ERRORS_ARE_FATAL) && !is_noted) {
            is_noted = true;
            note("handles errors");
        }
    } else if (is_named(call, "Session_finalize")) {
        open_sessions--;
    } else if (!is_named(call, "Session_init")) {
        if (has_begun && !strncmp(call->name, "Init", 4))
            report(call, CERTAIN, "outside-mpi", "is called a second time");
        log_call(call);
        if (is_named(call, "Finalize") || is_named(call, "Abort"))
            note(call->name);
        if (is_named(call, "Finalize"))
            finalizing = call;
    }
}

static void after_lifetime(struct call *call)
{
    if (call == finalizing) {
        check_requests();
        finalizing = NULL;
    }
    if (call->has_failed)
        return;
    if (is_named(call, "Session_init")) {
        open_sessions++;
        add_predefined_handles();
    } else if (!has_begun && !strncmp(call->name, "Init", 4)) {
        begin_world();
    } else if (is_named(call, "Finalize")) {
        has_ended = true;
        if (!has_sessions)
            each_object(call, report_leak);
    }
}

const struct family lifetime = {before_lifetime, after_lifetime};
