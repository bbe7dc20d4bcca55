# bytecode.sh FOLDER
# Compiling under emulation, at every start, would take longer than most cells.
python3 -m compileall -qq "$1" || true
