#include "mpitest.h"
