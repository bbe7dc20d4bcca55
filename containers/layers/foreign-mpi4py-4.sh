# foreign-mpi4py-4.sh ROOT DEBIAN_ARCHITECTURE PYTHON_VERSION MPI4PY_VERSION
# Compiles a release of mpi4py whose source Cython must translate first.
root=$1 architecture=$2 python=$3 version=$4
work=$(mktemp -d)
tar -xf /run/build/mpi4py.tar.gz -C "$work" --strip-components 1
cd "$work"
mkdir -p "$root/python"
cp -r src/mpi4py "$root/python"
python3 conf/cythonize.py
"$root/bin/mpicc" -shared -fPIC -w -I src -I "$root/usr/include/python$python" src/mpi4py/MPI.c \
    -o "$root/python/mpi4py/MPI.so"
python3 -m compileall -q "$root/python"
cd /
rm -r "$work"
echo "installed mpi4py:$architecture $version"
