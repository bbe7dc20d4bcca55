#include "mpitestconf.h"
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

void say_and_end(const char *text);
