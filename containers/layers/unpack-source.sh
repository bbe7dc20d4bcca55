# For a Dockerfile: lays out what build-mpi.sh expects.
mkdir /build
tar -xf /run/build/source.tar -C /build
