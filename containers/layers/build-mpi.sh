# build-mpi.sh [--keep-source] [--serial] PREFIX CONFIGURE_ARGUMENT...
# Builds /build/source (a folder, a tarball, or the name of a Debian source package in
# /build/debian) with /build/patches, into PREFIX.
keep= jobs=$(nproc)
while :; do
    case $1 in
        --keep-source) keep=yes ;;
        --serial) jobs=1 ;;
        *) break ;;
    esac
    shift
done
prefix=$1
shift
cd /build
if [ -e debian ]; then
    for list in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
        [ ! -f "$list" ] || sed -i 's/^deb /deb-src /; s/^Types: deb$/Types: deb-src/' "$list"
    done
    . /run/build/apt-update.sh
    apt_update source
    apt-get $APT_OPTIONS -o APT::Sandbox::User=root source --download-only "$(cat debian)"
    mv ./*.orig.tar.* tarball
fi
if [ -e tarball ]; then
    mkdir source
    tar -xf tarball -C source --strip-components 1 --no-same-owner
fi
cd source
for patch in ../patches/*; do
    if [ -e "$patch" ]; then
        echo "applying ${patch##*/}"
        patch --strip 1 --batch --forward --input "$patch" ||
            { echo "error: the patch ${patch##*/} does not apply"; exit 1; }
    fi
done
if [ -n "$keep" ]; then
    # The symbols name each file where it was compiled, so that is where it stays.
    mkdir -p "$prefix"
    cd "$prefix"
    mv /build/source src
    cd src
fi
if [ ! -e configure ]; then
    if [ -e autogen.pl ]; then ./autogen.pl; else ./autogen.sh; fi
fi

export PATH="/usr/lib/ccache:$PATH" CCACHE_DIR=/ccache CCACHE_COMPILERCHECK=content
./configure --prefix="$prefix" --disable-dependency-tracking "$@"
make -j"$jobs"
make -j"$jobs" install
rm -rf "$prefix/share/man" "$prefix/share/doc"
if [ -n "$keep" ]; then
    find . ! -type d -regextype posix-extended \
        ! -iregex '.*(\.(c|cc|cpp|cxx|h|hpp|inc|def|f|f90|l|s)|/(copyright|copying|license)[^/]*)' -delete
    find . -type d -empty -delete
    chmod -R a+rX .
fi
