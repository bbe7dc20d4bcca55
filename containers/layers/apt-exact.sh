# apt-exact.sh NAME=VERSION...
# Installs these very versions of Debian's packages, and reports them.
. /run/build/apt-update.sh
apt_update "$(dpkg --print-architecture)"
apt-get $APT_OPTIONS install --yes --no-install-recommends "$@"
for package; do
    dpkg-query --show --showformat 'installed ${Package} ${Version}\n' "${package%%=*}"
done
apt-get clean
rm -rf /var/lib/apt/lists/* /var/log/apt/*
