/* The probe's facts about the working folder. */
#include <errno.h>
#include <malloc.h>
#include <mntent.h>

/* The last mount on the way to the working folder is the one that holds it. */
static void report_mount(void)
{
    static char folder[4096], type[256], options[4096];
    struct mntent *mount;
    FILE *mounts = setmntent("/proc/self/mounts", "r");
    size_t longest = 0;
    if (!mounts || !getcwd(folder, sizeof folder))
        return;
    while ((mount = getmntent(mounts))) {
        size_t length = strlen(mount->mnt_dir);
        if (length >= longest && !strncmp(folder, mount->mnt_dir, length) &&
            (length == 1 || folder[length] == '/' || !folder[length])) {
            longest = length;
            snprintf(type, sizeof type, "%s", mount->mnt_type);
            snprintf(options, sizeof options, "%s", mount->mnt_opts);
        }
    }
    printf("fact file_system=%s\nfact mount=%s\n", type, options);
}

static int try_lock(int fd)
{
    struct flock whole = {0};
    whole.l_type = F_WRLCK;
    return fcntl(fd, F_SETLK, &whole) ? errno : 0;
}

/* The first rank takes a lock, and then the last, on the other node, asks for it too. */
static void report_locks(int rank, int size)
{
    int first = 0, last = 0, fd = open("made-by-rank-0", O_RDWR);
    if (rank == 0)
        first = try_lock(fd);
    MPI_Bcast(&first, 1, MPI_INT, 0, MPI_COMM_WORLD);
    if (rank == size - 1)
        last = try_lock(fd);
    MPI_Bcast(&last, 1, MPI_INT, size - 1, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    close(fd);
    if (!first && (last == EAGAIN || last == EACCES))
        puts("fact locks=exclude");
    else if (!first && !last)
        puts("fact locks=overlap");
    else if (first == ENOLCK && last == ENOLCK)
        puts("fact locks=fail");
    else
        printf("fact locks=errors %d and %d\n", first, last);
}

#ifndef MPI_MODE_CREATE
/* The library was built without MPI-IO. */
static void report_io(int rank)
{
    puts("fact io=none");
}
#else
#ifdef OPEN_MPI
/* No call tells Open MPI's choice, but a file's handle holds a copy of the chosen component. */
static const char *io_component(MPI_File file)
{
    return component_name(file, malloc_usable_size(file), "io");
}
#else
static const char *io_component(MPI_File file)
{
    char value[MPI_MAX_INFO_VAL + 1];
    int is_romio;
    MPI_Info hints;
    MPI_File_get_info(file, &hints);
    MPI_Info_get(hints, "romio_cb_read", MPI_MAX_INFO_VAL, value, &is_romio);
    MPI_Info_free(&hints);
    return is_romio ? "romio" : "unknown";
}
#endif

/* Each rank opens a file alone, since a collective open is where the bugs are. */
static void report_io(int rank)
{
    char name[32];
    MPI_File file;
    sprintf(name, "opened-by-rank-%d", rank);
    if (MPI_File_open(MPI_COMM_SELF, name, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL,
                      &file) != MPI_SUCCESS) {
        puts("fact io=none");
        return;
    }
    printf("fact io=%s\n", io_component(file));
    MPI_File_close(&file);
}
#endif
