#!/bin/bash
export MPICH_CC=gcc
export MPICH_CXX=g++
export MPICH_FC=gfortran
export LD_RUN_PATH=/opt/mpi/lib
sh ./job.sh
