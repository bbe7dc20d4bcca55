# foreign-packages.sh ROOT DEBIAN_ARCHITECTURE TRIPLE GCC_VERSION PACKAGE...
# Unpacks another architecture's packages into ROOT. Installed by multiarch they would conflict
# with ours, so only the folders that are named after the architecture are linked to their true places.
root=$1 architecture=$2 multiarch=$("$3-gcc" -print-multiarch) gcc=$4
shift 4
state=$(mktemp -d)
mkdir -p "$state/lists/partial" "$state/archives/partial" "$root/usr/lib" "$root/usr/include/$multiarch"
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
# Compilers and tools are the native ones' job; saying that they are there keeps them out.
touch "$root/status"
for tool in gcc "gcc-$gcc" g++ gfortran "gfortran-$gcc" openssh-client openssh-server dpkg; do
    printf 'Package: %s\nStatus: install ok installed\nArchitecture: %s\nVersion: 99\n\n' \
        "$tool" "$architecture"
done | cat - "$root/status" > "$state/status"
APT_OPTIONS="$APT_OPTIONS -o APT::Architecture=$architecture -o APT::Architectures::=$architecture
    -o Dir::State::status=$state/status -o Dir::State::lists=$state/lists -o Dir::Cache=$state
    -o APT::Sandbox::User=root"
. /run/build/apt-update.sh
apt_update "$architecture"
apt-get $APT_OPTIONS install --yes --download-only --no-install-recommends "$@"
for package in "$state"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" |
        tar -x --keep-directory-symlink --exclude ./usr/share/doc --exclude ./usr/share/man \
            --exclude ./usr/share/locale --exclude ./bin -C "$root"
    dpkg-deb --show --showformat 'installed ${Package}:${Architecture} ${Version}\n' "$package"
done
rm -r "$state" "$root/status"

for folder in "/usr/lib/$multiarch" "/usr/include/$multiarch"; do
    if [ ! -L "$folder" ]; then
        # The cross linker keeps its scripts there.
        [ ! -d "$folder" ] || cp -a "$folder/." "$root$folder"
        rm -rf "$folder"
        ln -s "$root$folder" "$folder"
    fi
done
for folder in lib lib64; do
    for loader in "$root/$folder"/ld*.so.*; do
        [ -e "$loader" ] || continue
        [ -e "/$folder" ] || { mkdir -p "/usr/$folder" && ln -s "usr/$folder" /; }
        ln -sf "$loader" "/$folder/"
    done
done

# Installing a package makes links that unpacking it does not. The native ones are the pattern.
native=$(gcc -print-multiarch)
find "/usr/lib/$native" -maxdepth 1 -lname '/etc/alternatives/*' | while read -r link; do
    target=$(readlink "$(readlink "$link")" | sed "s|$native|$multiarch|")
    [ ! -e "$target" ] || ln -sfn "$target" "/usr/lib/$multiarch/${link##*/}"
done
