#!/bin/sh -e
export MPICH_CC=gcc
export MPICH_CXX=g++
export MPICH_FC=gfortran
export LD_RUN_PATH=/opt/mpi/lib
/opt/mpi/bin/mpicc -g version.c -o program -Wl,-rpath,/opt/mpi/lib -lm
/opt/mpi/bin/mpiexec -n 2 ./program
