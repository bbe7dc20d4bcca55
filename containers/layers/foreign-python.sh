# foreign-python.sh ROOT TRIPLE: finishes what the packages' own scripts would have done.
cd "$1/usr/lib/$("$2-gcc" -print-multiarch)"
ln -sf blas/libblas.so.3 lapack/liblapack.so.3 .
# Compiling under emulation, at every start, would take longer than most cells.
python3 -m compileall -qq -j0 -x '/tests?/' "$1"/usr/lib/python3* || true
