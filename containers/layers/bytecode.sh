# bytecode.sh PYTHON FOLDER...
# A cell cannot write here, so each of its processes would compile all that it imports.
python=$1
shift
"$python" -I -m compileall -qq -j0 -x '/tests/' "$@" || true
