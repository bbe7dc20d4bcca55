include config.mk

libmpi.so: mpi.c mpi.h
	gcc -shared -fPIC -DVERSION='"$(version)"' -o $@ mpi.c

install: libmpi.so
	install -D -m 644 -t $(prefix)/include mpi.h
	install -D -t $(prefix)/lib libmpi.so
	install -D -t $(prefix)/bin mpicc mpiexec
