# conda-prefix.sh PREFIX RATTLER LINK=TARGET...
# For a Dockerfile: unpacks the exact conda-forge packages of /run/build/packages.json into PREFIX.
prefix=$1
python3 -m pip install --quiet --no-cache-dir --target /run/build/rattler "$2"
shift 2
PYTHONPATH=/run/build/rattler python3 /run/build/unpack.py < /run/build/packages.json
for link in "$@"; do
    [ -e "$prefix/${link%%=*}" ] || ln -s "${link#*=}" "$prefix/${link%%=*}"
done
