# Debian renames MPICH's library, and the mpi4py wheel loads it by its usual name.
cd "/usr/lib/$(gcc -print-multiarch)"
if [ -e libmpich.so.12 ] && [ ! -e libmpi.so.12 ]; then
    ln -s libmpich.so.12 libmpi.so.12
fi
