/* What a debugger finds in the library that this rank has loaded. */
#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdlib.h>

static void report_debug(int rank, int size)
{
    char command[8192], line[4096] = "";
    Dl_info library;
    struct link_map *loaded;
    /* Our preloads wrap some calls, but not this one. */
    void *function = dlsym(RTLD_DEFAULT, "PMPI_Wtick");
    if (!function || !dladdr1(function, &library, (void **)&loaded, RTLD_DL_LINKMAP))
        return;
    snprintf(command, sizeof command, "LD_PRELOAD= eu-addr2line --absolute -e '%s' %#lx",
             library.dli_fname, (unsigned long)((uintptr_t)function - loaded->l_addr));
    FILE *answer = popen(command, "r");
    if (answer) {
        if (!fgets(line, sizeof line, answer))
            line[0] = 0;
        pclose(answer);
    }
    line[strcspn(line, ":\n")] = 0;
    printf("fact library_source=%s\n", access(line, R_OK) ? "none" : line);
#ifdef OPEN_MPI
    /* With its checks on, each object begins with this number, which every use asserts. */
    uint64_t first;
    memcpy(&first, MPI_COMM_WORLD, sizeof first);
    printf("fact guarded_objects=%s\n", first == 0xdeafbeeddeafbeedULL ? "yes" : "no");
#endif
}
