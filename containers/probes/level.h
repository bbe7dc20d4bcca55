/* The x86-64 level of the processor, as a rank sees it, also in a guest or under Valgrind. */
static void report_level(int rank, int size)
{
    int level = 1;
    if (__builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt"))
        level = 2;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
        level = 3;
    printf("fact x86_64_level=%d\n", level);
}
