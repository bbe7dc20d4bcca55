/* Follows a request from its making, through its starts, to its freeing. */
#include "checker.h"

static void add_operation(struct request *request, int operation)
{
    int count = request->count;
    if (!operation)
        return;
    if (!count)
        request->perhaps_done = 0;
    if ((count & (count - 1)) == 0) /* the room doubles at each power of two */
        request->operations = realloc(request->operations, (count ? 2 * count : 1) * sizeof(int));
    request->operations[request->count++] = operation;
}

void drop_request(struct request *request)
{
    release_buffers(NULL, (struct owner){request}, false);
    clear_blocks(&request->read);
    clear_blocks(&request->written);
    free(request->operations);
    free(request);
}

/* Returns the request that a call is about to make, which holds its buffers from now on. */
struct request *prepare_request(struct call *call, struct owner owner, bool is_scratch)
{
    struct request *request = call->request = calloc(1, sizeof *request);
    request->started = origin_of(call);
    request->is_persistent = name_has(call, "_init");
    request->is_active = !request->is_persistent;
    request->is_scratch = is_scratch;
    owner.request = request;
    if (request->is_active) {
        hold_buffers(request->started, owner, &call->read, &call->written, is_scratch);
    } else {
        request->read = copy_blocks(&call->read);
        request->written = copy_blocks(&call->written);
    }
    return request;
}

static bool makes_a_request(const struct call *call)
{
    int count = call->procedure->count;
    const struct parameter *last = &call->procedure->parameters[count ? count - 1 : 0];
    return last->kind == REQUEST && last->mark == WRITTEN;
}

/* Files the request of a call that has returned under its handle. */
void note_made_request(struct call *call)
{
    if (!makes_a_request(call))
        return;
    struct request *request = call->request;
    if (!request)
        request = prepare_request(call, (struct owner){0}, false);
    word handle = element(call, "request", 0);
    if (call->has_failed || handle == null_handle(REQUEST)) {
        drop_request(request);
        return;
    }
    struct object *object = live_object(REQUEST, handle);
    struct request *older = object ? object->request : NULL;
    if (older && !older->claims && !older->is_persistent && !request->is_persistent) {
        move_buffers(request, older);
        older->is_one_sided |= request->is_one_sided;
        older->is_collective &= request->is_collective;
        drop_request(request);
        request = older;
        request->was_verified = false;
    } else {
        /* Another thread's wait has ended the older one, and has yet to tell us. */
        if (older && older->claims)
            older->is_replaced = true;
        else if (older)
            drop_request(older);
        add_object(REQUEST, handle)->request = request;
    }
    if (request->copies < LENGTH(request->first_copies))
        request->first_copies[request->copies] =
            (struct copy){origin_of(call), argument(call, "request")};
    request->copies++;
    for (int i = 0; i < LENGTH(call->operations) && request->is_active; i++)
        add_operation(request, call->operations[i]);
}

/* Returns NULL for the null request too. */
struct request *check_request(struct call *call, word handle)
{
    struct object *object = find_object(REQUEST, handle);
    if (handle == null_handle(REQUEST) || (object && object->references))
        return object ? object->request : NULL;
    if (!handle)
        invalid(call, "is given a request that is 0, and not MPI_REQUEST_NULL");
    else if (!object)
        report(call, SUSPECTED, "request-misuse", "is given no request that we saw made");
    else if (!has_threads)
        report_about(call, object->freed, IF_REFUSED, "request-misuse",
                     "is given a request that has already been completed or freed");
    return NULL;
}

/* Guesses from the variable which copy has gone, so that a finding names one that is left. */
static void forget_copy(struct request *request, word address)
{
    struct copy *copies = request->first_copies;
    int last = request->copies - 1, gone = 0;
    if (last < 1 || last >= LENGTH(request->first_copies))
        return;
    for (int i = 0; i <= last; i++)
        if (copies[i].address == address)
            gone = i;
    memmove(&copies[gone], &copies[gone + 1], (last - gone) * sizeof *copies);
    if (copies[0].started.name)
        request->started = copies[0].started;
}

/* The handle stands for one request fewer. */
void retire_request(struct call *call, struct request *request, word handle, word address)
{
    forget_copy(request, address);
    if (--request->copies > 0 || request->is_replaced)
        return;
    struct object *object = find_object(REQUEST, handle);
    object->references = 0;
    object->request = NULL;
    object->freed = (struct origin){call->site, call->name};
    request->is_replaced = true;
}

static void start_request(struct call *call, struct request *request)
{
    if (!request->is_persistent || request->is_active) {
        report_about(call, request->started, CERTAIN, "request-misuse",
                     request->is_persistent ? "is given a request that is still active"
                                            : "is given a request that is not persistent");
        return;
    }
    request->is_active = true;
    request->is_cancelled = request->was_verified = request->is_done = false;
    request->count = 0;
    check_overlaps(call, &request->read, &request->written);
    hold_buffers(request->started, (struct owner){request}, &request->read, &request->written,
                 request->is_scratch);
    add_operation(request, log_transfer(call, &request->send));
    add_operation(request, log_transfer(call, &request->receive));
    if (request->collective && log_call(call)) {
        add_operation(request, new_operation());
        append("[\"start\",%d,%d]\n", request->operations[0], request->collective);
    }
}

static void cancel_request(struct call *call, struct request *request)
{
    request->is_cancelled = request->needs_status = true;
    release_buffers(call, (struct owner){request}, false);
    for (int i = 0; i < request->count; i++)
        append("[\"cancel\",%d]\n", request->operations[i]);
}

static void free_request(struct call *call, struct request *request, word handle)
{
    bool is_pending = request->is_active && !request->is_done && request->copies == 1;
    if (is_pending && request->is_collective)
        report_about(call, request->started, CERTAIN, "request-misuse",
                     "is given the request of a collective that has not been completed");
    else if (is_pending && request->is_receive && !request->is_cancelled)
        report_about(call, request->started, DOUBTFUL, "request-misuse",
                     "is given an active receive, so nothing tells when its data has arrived");
    release_buffers(call, (struct owner){request}, false);
    request->count = 0;
    site_of(call);
    retire_request(call, request, handle, argument(call, "request"));
    if (request->is_replaced && !request->claims)
        drop_request(request);
}

static void before_request_call(struct call *call)
{
    const char *parameter = either(call, "request", "array_of_requests");
    word count = has(call, "count") ? argument(call, "count") : 1;
    if (name_has(call, "start") && count > 0)
        call->claims = calloc(count, sizeof *call->claims);
    for (word i = 0; i < count && !call->is_invalid; i++) {
        word handle = element(call, parameter, i);
        struct request *request = check_request(call, handle);
        if (handle == null_handle(REQUEST))
            invalid(call, "is given MPI_REQUEST_NULL");
        if (!request)
            continue;
        if (call->claims) {
            call->claims[i] = (struct claim){request, handle};
            request->claims++;
            start_request(call, request);
        } else if (is_named(call, "Cancel")) {
            cancel_request(call, request);
        } else {
            free_request(call, request, handle);
        }
    }
}

/* Open MPI starts a new request in place of one that it has not finished with, such as a buffered
 * send. The old handles go first, since one of them may come back for another request. */
static void after_request_call(struct call *call)
{
    const char *parameter = either(call, "request", "array_of_requests");
    word count = !call->claims ? 0 : has(call, "count") ? argument(call, "count") : 1;
    for (word i = 0; i < count; i++) {
        struct claim old = call->claims[i];
        struct object *object = old.request ? find_object(REQUEST, old.handle) : NULL;
        if (object && object->request == old.request && element(call, parameter, i) != old.handle) {
            object->references = 0;
            object->request = NULL;
            object->freed = origin_of(call);
        }
    }
    for (word i = 0; i < count; i++) {
        struct claim old = call->claims[i];
        if (!old.request)
            continue;
        word handle = element(call, parameter, i);
        if (handle != old.handle && handle != null_handle(REQUEST)) {
            add_object(REQUEST, handle)->request = old.request;
            old.request->is_replaced = false;
        }
        old.request->claims--;
    }
    free(call->claims);
}

const struct family requests = {before_request_call, after_request_call};

void report_pending(struct call *call, struct object *object)
{
    const struct request *request = object->request;
    if (!request)
        return;
    bool is_harmless = request->is_cancelled || request->is_one_sided || request->is_done;
    if (request->is_active)
        report_about(call, request->started, is_harmless ? DOUBTFUL : CERTAIN, "missing-wait",
                     "makes a request that is still active at MPI_Finalize");
    else
        report_about(call, request->started, DOUBTFUL, "leak", "makes a request that is never freed");
}
