/* Writes this process's log, which matrix/runner/instruments/mpi/log.py reads.
 *
 * Records reach the file before the real call is made, so they outlive a crash or a kill.
 */
#include "checker.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <unistd.h>

/* The whole job's share, which bounds the time that the runner needs to read it. */
enum { JOB_BYTES = 16 << 20, LEAST_BYTES = 256 << 10, MOST_FINDINGS = 200 };

static char *log_folder, *process_name, *unwritten;
static size_t unwritten_length, unwritten_room, written_bytes, most_bytes = JOB_BYTES;
static int log_file = -1;
static bool is_full;

static void stop_logging(void)
{
    log_folder = NULL;
    log_file = -1;
}

/* The variables are copied at the start, since a program may change its environment. */
__attribute__((constructor)) static void find_log_folder(void)
{
    const char *folder = getenv("MPI_MATRIX_CHECK_DIR"), *name = getenv("MPI_MATRIX_NAME");
    log_folder = folder ? strdup(folder) : NULL;
    process_name = strdup(name ? name : "");
}

bool open_log(void)
{
    char path[PATH_MAX];
    if (log_file >= 0 || !log_folder)
        return log_file >= 0;
    snprintf(path, sizeof path, "%s/XXXXXX.calls", log_folder);
    log_file = mkostemps(path, strlen(".calls"), O_CLOEXEC | O_APPEND);
    if (log_file < 0)
        return false;
    pthread_atfork(NULL, NULL, stop_logging);
    append("[\"process\",");
    append_string(process_name);
    append("]\n");
    return true;
}

bool is_logging(void)
{
    return log_file >= 0;
}

void share_log_among(int processes)
{
    most_bytes = JOB_BYTES / processes > LEAST_BYTES ? JOB_BYTES / processes : LEAST_BYTES;
}

/* Once it is full, only findings and the ends of calls that are in it are added. */
bool log_has_room(void)
{
    if (!is_full && written_bytes > most_bytes) {
        is_full = true;
        note("full");
    }
    return !is_full;
}

void flush_log(void)
{
    for (size_t done = 0; done < unwritten_length && log_file >= 0;) {
        ssize_t count = write(log_file, unwritten + done, unwritten_length - done);
        if (count <= 0) /* A log with a hole would mislead, but one that ends early does not. */
            stop_logging();
        else
            done += count;
    }
    written_bytes += unwritten_length;
    unwritten_length = 0;
}

void append(const char *format, ...)
{
    for (;;) {
        va_list values;
        size_t left = unwritten_room - unwritten_length;
        va_start(values, format);
        size_t length = vsnprintf(unwritten + unwritten_length, left, format, values);
        va_end(values);
        if (length < left) {
            unwritten_length += length;
            return;
        }
        unwritten_room = 2 * unwritten_room + length + 1;
        unwritten = realloc(unwritten, unwritten_room);
    }
}

void append_string(const char *text)
{
    append("\"");
    for (const unsigned char *each = (const unsigned char *)text; *each; each++)
        append(*each < ' ' || *each == '"' || *each == '\\' ? "\\u%04x" : "%c", *each);
    append("\"");
}

void append_numbers(const int *numbers, int count)
{
    append("[");
    for (int i = 0; i < count; i++)
        append(i ? ",%d" : "%d", numbers[i]);
    append("]");
}

void append_blocks(const struct blocks *blocks)
{
    enum { MOST_LOGGED = 256 };
    if (blocks->unknown || blocks->count > MOST_LOGGED) {
        append("null");
        return;
    }
    append("[");
    for (int i = 0; i < blocks->count; i++)
        append("%s[%lld,%lld]", i ? "," : "", blocks->items[i].start, blocks->items[i].length);
    append("]");
}

void note(const char *fact)
{
    append("[\"note\",\"%s\"]\n", fact);
}

static void append_call(struct call *call)
{
    static int calls;
    if (call->number)
        return;
    int site = site_of(call);
    call->number = ++calls;
    append("[\"call\",%d,%d,\"%s\",%d]\n", call->number, thread_number(), call->name, site);
}

/* Returns whether records about this call may follow. */
bool log_call(struct call *call)
{
    if (!log_has_room())
        return false;
    append_call(call);
    return true;
}

int new_operation(void)
{
    static int operations;
    return ++operations;
}

struct origin origin_of(struct call *call)
{
    return (struct origin){site_of(call), call->name};
}

static bool is_new_finding(int site, int other, const char *format, enum certainty certainty)
{
    static struct reported {
        int site, other;
        const char *format;
    } reported[2][MOST_FINDINGS];
    static int counts[2];
    int list = certainty < DOUBTFUL; /* so that warnings cannot crowd errors out */
    for (int i = 0; i < counts[list]; i++) {
        struct reported *each = &reported[list][i];
        if (each->site == site && each->other == other && each->format == format)
            return false;
    }
    if (counts[list] == MOST_FINDINGS)
        return false;
    reported[list][counts[list]++] = (struct reported){site, other, format};
    return true;
}

static void append_finding(struct call *call, struct origin other, enum certainty certainty,
                           const char *kind, const char *format, va_list values)
{
    static const char *const certainties[] = {"certain", "if refused", "if filled", "doubtful",
                                              "suspected"};
    char message[512];
    if (!is_new_finding(site_of(call), other.site, format, certainty))
        return;
    append_call(call);
    vsnprintf(message, sizeof message, format, values);
    append("[\"finding\",%d,\"%s\",\"%s\",", call->number, kind, certainties[certainty]);
    append_string(message);
    append(",%d,\"%s\"]\n", other.site, other.name ? other.name : "");
}

/* The message completes a sentence that begins with the call's name. */
void report(struct call *call, enum certainty certainty, const char *kind, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    append_finding(call, (struct origin){0}, certainty, kind, format, values);
    va_end(values);
}

/* The same, with an earlier call that takes part. */
void report_about(struct call *call, struct origin other, enum certainty certainty, const char *kind,
                  const char *format, ...)
{
    va_list values;
    va_start(values, format);
    append_finding(call, other, certainty, kind, format, values);
    va_end(values);
}
