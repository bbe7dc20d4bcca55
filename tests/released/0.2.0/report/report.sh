mpicc crash.c -o crash
mpirun -np 2 ./crash
