# foreign-wrappers.sh ROOT TRIPLE QEMU PREFIX FOREIGN_PREFIX SHOW_FLAG
# Fills ROOT/bin with the foreign architecture's commands. Each of its programs gets a script that
# starts it under QEMU, unless that is empty, so no binfmt is needed. The compiler wrappers have the
# native ones' flags, with the foreign architecture's folders.
root=$1 triple=$2 qemu=$3 prefix=$4 foreign=$5 show=$6
multiarch=$("$triple-gcc" -print-multiarch)
mkdir -p "$root/bin"
script() {
    printf '#!/bin/sh\nexec %s\n' "$2" > "$root/bin/$1"
    chmod +x "$root/bin/$1"
}
for program in orterun orted prterun prted lamd hboot tkill; do
    if [ -e "$foreign/bin/$program" ]; then
        script "$program" "$qemu $foreign/bin/$program \"\$@\""
    fi
done
# Debian 13's MPICH passes on hardening flags that only the host's processor has.
hardening='s/ -fcf-protection[^ ]*//g; s/ -mbranch-protection[^ ]*//g'
for pair in mpicc:gcc mpicxx:g++ mpiCC:g++ mpif90:gfortran mpif77:gfortran; do
    line=$("$prefix/bin/${pair%:*}" "$show" 2> /dev/null) || continue
    flags=$(echo "${line#* }" | sed "s|$(gcc -print-multiarch)|$multiarch|g; s|/opt/mpi|$foreign|g" |
        sed "s|/usr/lib/lam|$root&|g; $hardening")
    script "${pair%:*}" "$triple-${pair#*:} \"\$@\" $flags -Wl,-rpath-link,/usr/lib/$multiarch"
done
"$triple-gcc" -shared -fPIC -O -o "$root/pmix-handshake.so" /run/build/pmix-handshake.c
