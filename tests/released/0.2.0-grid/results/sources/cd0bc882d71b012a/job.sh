#!/bin/sh
set -e
mpicc cart.c -o cart
mpiexec -n 2 ./cart
