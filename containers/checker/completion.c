/* The calls that wait for requests or test them. */
#include "checker.h"

/* A receive's status says which message it took. */
void log_status(int operation, const MPI_Status *status, bool was_cancelled)
{
    int is_cancelled = 0;
    if (was_cancelled)
        REAL(Test_cancelled)(status, &is_cancelled);
    append("[\"status\",%d,%d,%d,%d]\n", operation, status->MPI_SOURCE, status->MPI_TAG, is_cancelled);
}

static word request_count(const struct call *call)
{
    return has(call, "request") ? 1 : argument(call, either(call, "count", "incount"));
}

static bool waits_for_all(const struct call *call)
{
    return is_named(call, "Wait") || is_named(call, "Waitall");
}

static void ask_for_statuses(struct call *call)
{
    if (has(call, "status") && argument(call, "status") == WORD(MPI_STATUS_IGNORE))
        replace_argument(call, "status", &call->status);
    if (has(call, "array_of_statuses") &&
        argument(call, "array_of_statuses") == WORD(MPI_STATUSES_IGNORE)) {
        call->statuses = calloc(request_count(call), sizeof(MPI_Status));
        replace_argument(call, "array_of_statuses", call->statuses);
    }
}

/* Of operations that share a handle, we can only say that the last wait completes them all. */
static void log_wait(struct call *call, const struct request *request, const char *how)
{
    if (!request->is_active || !request->count || !log_call(call))
        return;
    append("[\"wait\",%d,\"%s\",", call->number, how);
    append_numbers(request->operations, request->count);
    append("]\n");
}

/* Any wait for a shared handle may be the one that ends an access, and so permits the next. */
static void log_perhaps_done(struct call *call, struct request *request)
{
    int first = request->perhaps_done;
    if (first >= request->count || !log_call(call))
        return;
    append("[\"perhaps_done\",%d,", call->number);
    append_numbers(request->operations + first, request->count - first);
    append("]\n");
    request->perhaps_done = request->count;
}

static void claim_request(struct call *call, struct request *request)
{
    request->claims++;
    if (request->claims > request->copies && request->is_active && !has_threads && depth == 1)
        report_about(call, request->started, IF_REFUSED, "request-misuse",
                     "is given the same request twice");
    if (request->needs_status)
        ask_for_statuses(call);
    /* Polling would otherwise spend its time on checksums. */
    if (waits_for_all(call) || !request->was_verified)
        verify_buffers(call, (struct owner){request}, CERTAIN);
    request->was_verified = true;
}

static void before_completion(struct call *call)
{
    const char *parameter = either(call, "request", "array_of_requests");
    bool is_wait = name_has(call, "wait"), knows_all = true;
    word count = request_count(call);
    if (count > 0 && !argument(call, parameter) && !has(call, "request"))
        invalid(call, "is given a null pointer as `%s`", parameter);
    if (count <= 0 || call->is_invalid)
        return;
    call->claims = calloc(count, sizeof *call->claims);
    for (word i = 0; i < count; i++) {
        word handle = element(call, parameter, i);
        struct request *request = check_request(call, handle);
        call->claims[i] = (struct claim){request, handle};
        if (request)
            claim_request(call, request);
        if (request && waits_for_all(call) && request->claims == request->copies)
            log_wait(call, request, "all");
        if (request ? request->is_active && (!request->count || request->copies > 1)
                    : handle != null_handle(REQUEST))
            knows_all = false;
    }
    /* One request that we cannot follow may end a wait for any of them. */
    for (word i = 0; i < count && is_wait && !waits_for_all(call) && knows_all; i++)
        if (call->claims[i].request)
            log_wait(call, call->claims[i].request, "any");
}

static void complete_request(struct call *call, word index, word status_index)
{
    if (index < 0 || index >= request_count(call) || !call->claims[index].request)
        return;
    struct request *request = call->claims[index].request;
    struct owner owner = {request};
    bool keeps_it = name_has(call, "get_status");
    if (!waits_for_all(call) && !call->has_failed) /* the library itself may have changed it */
        verify_buffers(call, owner, DOUBTFUL);
    release_buffers(call, owner, !call->has_failed);
    if (request->copies > 1 && request->is_one_sided)
        log_perhaps_done(call, request);
    if (request->copies == 1 && request->is_active) {
        const char *parameter = either(call, "status", "array_of_statuses");
        MPI_Status *statuses = AS(MPI_Status *, argument(call, parameter));
        if (!waits_for_all(call))
            log_wait(call, request, "found");
        if (request->needs_status && request->count == 1 && !call->has_failed &&
            statuses != MPI_STATUS_IGNORE && statuses != MPI_STATUSES_IGNORE)
            log_status(request->operations[0], &statuses[status_index], request->is_cancelled);
        request->count = 0;
        request->is_done = keeps_it;
        request->is_active = keeps_it;
    }
    word array = argument(call, either(call, "request", "array_of_requests"));
    word address = array + index * (word)sizeof(MPI_Request);
    if (!keeps_it && !request->is_persistent)
        retire_request(call, request, call->claims[index].handle, address);
}

/* After an error, the handles alone say which requests are gone. */
static void give_up_requests(struct call *call)
{
    for (word i = 0; i < request_count(call); i++) {
        struct request *request = call->claims[i].request;
        word handle = element(call, either(call, "request", "array_of_requests"), i);
        if (request && (request->is_persistent || handle != call->claims[i].handle))
            complete_request(call, i, i);
        else if (request)
            request->is_done = true;
    }
}

static void after_completion(struct call *call)
{
    if (!call->claims)
        return;
    if (call->has_failed) {
        give_up_requests(call);
    } else if (has(call, "outcount")) {
        for (word i = 0; i < element(call, "outcount", 0) && i < request_count(call); i++)
            complete_request(call, element(call, "array_of_indices", i), i);
    } else if (!has(call, "flag") || element(call, "flag", 0)) {
        if (has(call, "index"))
            complete_request(call, element(call, "index", 0), 0);
        else
            for (word i = 0; i < request_count(call); i++)
                complete_request(call, i, i);
    }
    for (word i = 0; i < request_count(call); i++) {
        struct request *request = call->claims[i].request;
        if (request && !--request->claims && request->is_replaced)
            drop_request(request);
    }
    free(call->claims);
    free(call->statuses);
}

const struct family completion = {before_completion, after_completion};
