# wheel-prefix.sh PREFIX REQUIREMENT...
# For a Dockerfile: unpacks wheels into PREFIX. pip's own --target would drop Intel's libraries.
prefix=$1
shift
python3 -m pip download --quiet --no-cache-dir --no-deps --only-binary=:all: --dest /run/build "$@"
mkdir -p "$prefix/bin"
cd "$prefix"
for wheel in /run/build/*.whl; do
    unzip -qo "$wheel"
done
for data in ./*.data; do
    [ ! -d "$data/data" ] || cp -a "$data/data/." .
    [ ! -d "$data/scripts" ] || cp -a "$data/scripts/." bin
    rm -rf "$data"
done
