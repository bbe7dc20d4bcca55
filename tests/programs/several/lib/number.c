#include <stdio.h>

int number_in(const char *name)
{
    int new = 0; /* a name that C++ would refuse */
    FILE *file = fopen(name, "r");
    return file && fscanf(file, "%d", &new) == 1 ? new : -1;
}
