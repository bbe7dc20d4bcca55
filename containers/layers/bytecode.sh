# bytecode.sh FOLDER
# Compiling at every start takes longer than most tests, above all under emulation or on NFS.
python3 -m compileall -qq -x '/tests/' "$1" || true
