/* Part of watch.c: keeps what the program prints and, for a script, passes it on as well. */

enum { CHUNK = 65536 };

/* A terminal keeps C's stdout line-buffered, so a rank's last words outlive its crash. */
static void open_terminal(int *reader, int *writer)
{
    struct termios mode;
    *reader = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (*reader < 0 || unlockpt(*reader))
        give_up("opening a terminal");
    *writer = open(ptsname(*reader), O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (*writer < 0 || tcgetattr(*writer, &mode))
        give_up("opening a terminal");
    cfmakeraw(&mode);
    tcsetattr(*writer, TCSANOW, &mode);
}

/* A script may send errors elsewhere than the output, so there they get a channel of their own. */
static void open_channels(int readers[2], int writers[2], int passes_on)
{
    int errors[2];
    open_terminal(&readers[0], &writers[0]);
    readers[1] = -1;
    writers[1] = writers[0];
    if (!passes_on)
        return;
    if (pipe2(errors, O_CLOEXEC))
        give_up("opening a pipe");
    readers[1] = errors[0];
    writers[1] = errors[1];
}

static void write_chunk(int out, long offset, const char *chunk, long length)
{
    dprintf(out, "%.6f %ld %ld\n", now(), offset, length);
    if (write(out, chunk, length) != length)
        give_up("keeping the output");
}

/* The judge must see a line that begins with "WRONG:", though it stands in the middle of a flood. */
static void keep_complaint(long offset, const char *chunk, long length, int may_be_lost)
{
    enum { BEFORE = 32, MOST = 16 };
    static char text[BEFORE + CHUNK];
    static long before;
    static int kept;
    memcpy(text + before, chunk, length);
    length += before;
    if (may_be_lost && kept < MOST && memmem(text, length, "WRONG:", 6)) {
        int out = open_record("out3", O_WRONLY | O_CREAT | O_APPEND);
        write_chunk(out, offset - before, text, length);
        close(out);
        kept++;
    }
    before = length < BEFORE ? length : BEFORE;
    memmove(text, text + length - before, before);
}

static void record_chunk(const char *chunk, long length, long keep)
{
    static const char *suffixes[] = {"out0", "out1", "out2"};
    static long offset, held;
    static int turn, out = -1;
    if (out >= 0 && held >= keep) {
        close(out);
        out = -1;
        turn = turn == 1 ? 2 : 1;
        held = 0;
    }
    if (out < 0)
        out = open_record(suffixes[turn], O_WRONLY | O_CREAT | O_TRUNC);
    write_chunk(out, offset, chunk, length);
    keep_complaint(offset, chunk, length, turn > 0);
    offset += length;
    held += length;
}

/* A reader that has gone, such as `head`, is no fault of the program's. */
static void pass_on(int fd, const char *chunk, long length)
{
    while (length > 0) {
        struct pollfd room = {fd, POLLOUT, 0};
        long written = write(fd, chunk, length);
        if (written < 0 && errno != EAGAIN)
            return;
        if (written < 0)
            poll(&room, 1, -1);
        else
            chunk += written, length -= written;
    }
}

static int is_alive(pid_t process)
{
    char path[64], byte;
    sprintf(path, "/proc/%d/statm", process);
    int fd = open(path, O_RDONLY), has_memory = read(fd, &byte, 1) > 0 && byte != '0';
    close(fd);
    return has_memory;
}

/* A tracer ends at a fault, so a keeper that is not the program's parent looks for itself. */
static int has_ended(void)
{
    return shared->ended || (!shared->stand_in && !is_alive(shared->program));
}

static void keep_output(const int readers[2], long keep, int passes_on)
{
    static char chunk[CHUNK];
    struct pollfd channels[2] = {{readers[0], POLLIN, 0}, {readers[1], POLLIN, 0}};
    /* The launcher waits for its pipes and sockets to close. */
    close(0);
    close_files_but(passes_on ? 3 : 1, readers[0], readers[1]);
    signal(SIGPIPE, SIG_IGN);
    for (int is_silent = 0; channels[0].fd >= 0 || channels[1].fd >= 0;) {
        /* A daemon of the program's may keep the channels open, so silence counts as their end. */
        int pause = sample_memory(), had_ended = shared->ended || (is_silent && has_ended());
        if (pause < 0 && passes_on && !shared->drained)
            pause = 50;
        int ready = poll(channels, 2, pause);
        is_silent = ready == 0;
        if (is_silent && had_ended && !shared->drained) {
            note("gone", 0);
            shared->drained = 1;
        }
        for (int i = 0; i < 2 && ready > 0; i++) {
            if (!channels[i].revents)
                continue;
            long length = read(channels[i].fd, chunk, sizeof chunk);
            if (length <= 0) {
                channels[i].fd = -1;
                continue;
            }
            record_chunk(chunk, length, keep);
            if (passes_on)
                pass_on(1 + i, chunk, length);
        }
    }
}
