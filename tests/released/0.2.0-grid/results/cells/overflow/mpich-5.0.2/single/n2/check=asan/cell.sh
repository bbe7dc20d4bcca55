#!/bin/sh -e
export MPICH_CC=gcc
export MPICH_CXX=g++
export MPICH_FC=gfortran
export LD_RUN_PATH=/opt/mpi/lib
/opt/mpi/bin/mpicc -g overflow.c -fsanitize=address,undefined -fno-omit-frame-pointer -o program -Wl,-rpath,/opt/mpi/lib -lm
/opt/mpi/bin/mpiexec -n 2 env ASAN_OPTIONS=halt_on_error=0:suppress_equal_pcs=0:exitcode=86:detect_leaks=0:detect_odr_violation=0:allocator_may_return_null=1:handle_segv=0:handle_sigbus=0:handle_sigfpe=0:print_legend=0 UBSAN_OPTIONS=print_stacktrace=1:exitcode=86 ./program
