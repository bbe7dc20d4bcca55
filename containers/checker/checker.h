/* The `mpi` checker, which is preloaded into each rank. docs/mpi-checker.md has its rules.
 *
 * It judges what one process can know, and logs the rest for matrix/runner/instruments/mpi. It sends
 * no message, and makes every call as it was asked. All of it but python.c runs under one lock.
 */
#ifndef CHECKER_H
#define CHECKER_H
#define _GNU_SOURCE
#include <mpi.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define PRINTS(format_at) __attribute__((format(printf, format_at, format_at + 1)))

/* Any argument: a number, a handle or a pointer. */
typedef long long word;
#define WORD(value) ((word)(intptr_t)(value))
#define AS(type, value) ((type)(intptr_t)(value))

/* library.c: the real MPI, with which we are not linked. */
void *library_function(const char *name);
void *library_variable(const char *name);
bool is_library_code(void *address);
#define CACHED(lookup, name) ({ static void *found; found ? found : (found = lookup(name)); })
#define REAL(name) ((__typeof__(PMPI_##name) *)CACHED(library_function, "PMPI_" #name))
#ifdef OMPI_PREDEFINED_GLOBAL
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) ((type)CACHED(library_variable, #global))
#endif

/* blocks.c: a set of bytes, as a datatype's layout or as the memory of a buffer. */
struct block {
    word start, length;
};
struct blocks {
    struct block *items;
    int count;
    bool unknown; /* there were too many, or a datatype's layout is not known */
};
struct datatype;
void add_block(struct blocks *, word start, word length);
void add_elements(struct blocks *, word start, word count, const struct datatype *);
bool sort_blocks(struct blocks *);
bool blocks_overlap(const struct blocks *, const struct blocks *);
struct blocks copy_blocks(const struct blocks *);
void clear_blocks(struct blocks *);

/* call.c: one call on its way through a wrapper. */
enum kind { NO_HANDLE, COMM, DATATYPE, OP, GROUP, WIN, FILE_HANDLE, REQUEST };
enum shape { SCALAR, POINTER, ARRAY };
enum mark { READ, WRITTEN, UPDATED, NOT_NEGATIVE };
struct parameter {
    const char *name;
    enum kind kind;
    enum shape shape;
    enum mark mark;
    int width; /* of one value */
    bool is_root_only;
};
struct call;
struct family {
    void (*before)(struct call *), (*after)(struct call *);
    bool checks_its_data; /* it knows which counts, datatypes and operations are significant */
};
struct procedure {
    const char *name, *symbol; /* the name has neither MPI_ nor _c */
    const struct family *family;
    const struct parameter *parameters;
    int count;
    void *real;
    bool was_listed;
};
/* One direction of a point-to-point call, in the log's terms. */
struct transfer {
    const char *mode; /* NULL if there is none */
    int comm, peer, tag, type;
    word count;
};
struct claim {
    struct request *request;
    word handle;
};
struct call {
    struct procedure *procedure;
    const char *name;
    word *values;
    pthread_t thread;
    bool is_checked, is_invalid, has_failed;
    int site, number; /* in the log, or 0 while they are not there */
    /* What a family keeps from before the real call until after it. */
    struct transfer send, receive;
    int operations[2];
    struct blocks read, written;
    struct request *request; /* the one that it makes */
    struct claim *claims;    /* those that it may complete, or that it starts */
    struct object *updated;  /* the one whose handle it may replace or free */
    MPI_Status status, *statuses;
    struct context *claimed;
};
void *enter(struct call *, struct procedure *, word *values, void *caller);
int leave(struct call *, int error);
void lock_checker(void), unlock_checker(void);
bool is_named(const struct call *, const char *name);
bool name_has(const struct call *, const char *part);
bool has(const struct call *, const char *parameter);
const char *either(const struct call *, const char *parameter, const char *otherwise);
word argument(const struct call *, const char *parameter);
word element(const struct call *, const char *parameter, word index);
word value_at(const struct call *, int position, word index);
void replace_argument(struct call *, const char *parameter, void *value);
extern __thread int depth; /* how many MPI calls this thread is in */

extern const struct family lifetime, point_to_point, collectives, completion, requests, datatypes,
    communicators, files, accesses, epochs, not_understood, queries;

/* log.c: records, each a JSON list on a line. */
enum certainty {
    CERTAIN,
    IF_REFUSED, /* an error if the library refuses the call too, and otherwise a warning */
    IF_FILLED,  /* an error unless a message is shorter than its receive buffer */
    DOUBTFUL,   /* a warning */
    SUSPECTED,  /* a warning if the library refuses the call, and otherwise nothing */
};
struct origin {
    int site;
    const char *name;
};
bool open_log(void);
bool is_logging(void);
bool log_has_room(void);
void share_log_among(int processes);
void flush_log(void);
void append(const char *format, ...) PRINTS(1);
void append_string(const char *);
void append_numbers(const int *, int count);
void append_blocks(const struct blocks *);
void note(const char *fact);
bool log_call(struct call *);
int new_operation(void);
struct origin origin_of(struct call *);
void report(struct call *, enum certainty, const char *kind, const char *format, ...) PRINTS(4);
void report_about(struct call *, struct origin, enum certainty, const char *kind, const char *format,
                  ...) PRINTS(5);
#define invalid(call, ...) \
    ((call)->is_invalid = true, report(call, CERTAIN, "invalid-argument", __VA_ARGS__))

/* sites.c and python.c: where the program made a call. */
enum { MOST_FRAMES = 16 };
int site_of(struct call *);
void find_python_site(struct call *);
int python_frames(char *text, size_t size);

/* handles.c: the objects that the program holds. */
struct datatype {
    int id; /* in the log, or 0 if its signature is not known */
    const char *predefined;
    bool is_committed;
    word extent;
    struct blocks layout;
};
struct context { /* a communicator, a window or a file */
    int id;
    bool is_inter;
    int rank, size, peers;
    struct origin collective; /* the one that a thread is in, if any */
    pthread_t thread;
};
struct object {
    enum kind kind;
    word handle;
    int references; /* 0 once it has been freed */
    bool may_leak;
    struct call *freeing; /* the call that frees it, while its attributes' callbacks may run */
    struct origin made, freed;
    struct datatype type;
    struct context context;
    struct request *request;
    struct object *next;
};
struct object *find_object(enum kind, word handle);
struct object *live_object(enum kind, word handle);
struct object *add_object(enum kind, word handle);
void each_object(struct call *, void (*visit)(struct call *, struct object *));
word null_handle(enum kind);
const char *noun_of(enum kind);
void before_update(struct call *), after_update(struct call *);
void note_made_handles(struct call *);
void report_leak(struct call *, struct object *);

/* predefined.c */
void add_predefined_handles(void);
const char *name_of_op(word op);
void check_op_on_type(struct call *, word op, const struct datatype *);

/* arguments.c */
void check_arguments(struct call *);
struct object *check_handle(struct call *, enum kind, const char *parameter, word handle);
const struct datatype *check_data(struct call *, const char *count_name, word count,
                                  const char *type_name, word type);
const struct datatype *check_buffer(struct call *, struct blocks *, const char *buffer,
                                    const char *count, const char *type);
void check_memory(struct call *, struct blocks *, const char *buffer);
void check_rank(struct call *, const char *parameter, word rank, int size);
void check_tag(struct call *, const char *parameter, bool may_be_any);

/* datatypes.c, communicators.c and queries.c */
int new_type_id(void);
void add_world(void);
struct context *context_of(const struct call *);
void log_plain_collective(struct call *, const struct context *);
bool has_topology(struct call *, int kind, const char *noun);

/* buffers.c: memory that a pending operation owns. */
struct owner {
    struct request *request;
    int window, target;
};
enum { EVERY_TARGET = INT32_MIN };
enum certainty certainty_of_overlap(const struct blocks *, const struct blocks *);
void check_overlaps(struct call *, const struct blocks *read, const struct blocks *written);
void hold_buffers(struct origin, struct owner, const struct blocks *read,
                  const struct blocks *written, bool is_scratch);
void verify_buffers(struct call *, struct owner, enum certainty);
void release_buffers(struct call *, struct owner, bool is_complete);
void move_buffers(struct request *from, struct request *to);
void watch_buffers(bool was_in_mpi);
uint64_t checksum(const struct blocks *);

/* requests.c */
struct request {
    struct origin started;
    /* An MPI may give one handle to all the operations that were complete at once. */
    int copies, claims;
    struct copy {
        struct origin started;
        word address; /* of the variable that got the handle */
    } first_copies[8];
    int *operations, count;
    int perhaps_done; /* how many of them an earlier wait may have completed */
    int buffers; /* how many it holds */
    bool is_active, is_persistent, is_collective, is_scratch, is_one_sided, is_receive;
    bool is_cancelled, needs_status, was_verified;
    bool is_done;     /* the program has seen it complete, but still has it */
    bool is_replaced; /* no handle leads to it any more */
    /* What each start of a persistent request does. */
    struct transfer send, receive;
    int collective;
    struct blocks read, written;
};
struct request *prepare_request(struct call *, struct owner, bool is_scratch);
void note_made_request(struct call *);
struct request *check_request(struct call *, word handle);
void retire_request(struct call *, struct request *, word handle, word address);
void drop_request(struct request *);
void report_pending(struct call *, struct object *);

/* point_to_point.c and completion.c */
int log_transfer(struct call *, const struct transfer *);
bool has_wildcard(const struct transfer *);
void log_status(int operation, const MPI_Status *, bool was_cancelled);

/* threads.c and lifetime.c */
extern bool has_threads, has_sessions, has_send_buffer;
void set_thread_level(int level);
void thread_enters(struct call *), thread_leaves(struct call *);
void claim_context(struct call *, struct context *);
int thread_number(void);
bool check_lifetime(struct call *);
#endif
