# Unpacks Debian 13's CRIU, with the libraries that it needs, into /opt/criu. Debian 12's is too
# old for current kernels and processors.
root=/opt/criu state=$(mktemp -d)
mkdir -p "$state/lists/partial" "$state/archives/partial" "$root"
install -d -m 700 /checkpoint
echo 'deb http://deb.debian.org/debian trixie main' > "$state/sources.list"
# Only its image tools need Python.
printf 'Package: %s\nStatus: install ok installed\nArchitecture: all\nMulti-Arch: allowed\nVersion: 99\n\n' \
    python3 python3-pycriu python3-protobuf > "$state/status"
options="$APT_OPTIONS -o Dir::Etc::sourcelist=$state/sources.list -o Dir::Etc::sourceparts=-
    -o Dir::State::status=$state/status -o Dir::State::lists=$state/lists -o Dir::Cache=$state
    -o APT::Sandbox::User=root"
apt-get $options update
apt-get $options install --yes --download-only --no-install-recommends criu
for package in "$state"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --exclude ./usr/share -C "$root"
done
dpkg-deb --show --showformat 'installed ${Package} ${Version}\n' "$state"/archives/criu_*.deb
rm -r "$state"
gcc -shared -fPIC -O -o "$root/criu-preload.so" /run/build/criu-preload.c
