/* Part of observe.c: reads from the process's own file what no call of it would tell us. */
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

static int executable_holds(const char *text)
{
    int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    off_t size = lseek(fd, 0, SEEK_END);
    void *file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (file == MAP_FAILED)
        return 0;
    int found = memmem(file, size, text, strlen(text)) != NULL;
    munmap(file, size);
    return found;
}

static long long changed_at(const char *path)
{
    struct stat about;
    return stat(path, &about) ? 0 : about.st_ctim.tv_sec * 1000LL + about.st_ctim.tv_nsec / 1000000;
}

static int has_a_leak_check(void)
{
    const char *options = getenv("ASAN_OPTIONS");
    if (options && strstr(options, "detect_leaks=0"))
        return 0;
    if (dlsym(RTLD_DEFAULT, "__lsan_do_leak_check"))
        return 1;
    /* Linked statically, it exports only what it replaces. */
    void *allocator = module_of(dlsym(RTLD_DEFAULT, "malloc"));
    return allocator == module_of((void *)getauxval(AT_PHDR)) && executable_holds("LeakSanitizer");
}

/* An MPI that is linked statically makes no call through us, and a test of MPI_T needs no MPI_Init. */
static int uses_mpi_unseen(void)
{
    if (!dlsym(RTLD_NEXT, "PMPI_Init"))
        return executable_holds("PMPI_Init");
    if (executable_holds("MPI_Init") || executable_holds("mpi_init"))
        return 0;
    return executable_holds("MPI_T_") || executable_holds("MPI_Get_") || executable_holds("MPI_Info_");
}
