# foreign-mpi4py.sh ROOT: PyPI has no wheel for this side, and Debian's package is Open MPI's alone.
root=$1
tar -xf /run/build/mpi4py.tar.gz -C /run/build --strip-components 1
cd /run/build/src
mkdir -p "$root/python"
cp -r mpi4py "$root/python"
"$root/bin/mpicc" -shared -fPIC -w -I "$(echo "$root"/usr/include/python3.*)" MPI.c \
    -o "$root/python/mpi4py/MPI.so"
python3 -m compileall -q "$root/python"
