# rolling.sh CODENAME VERSION...
# Prepares Debian unstable for our other scripts. The versions are there to change the image's tag.
# It has no security suite.
[ ! -e /etc/apt/sources.list ] || sed -i '/debian-security/d' /etc/apt/sources.list
# Its os-release names the coming release, whose package lists it does not read.
dpkg-divert --local --no-rename --add /etc/os-release
rm /etc/os-release
{ grep -v '^VERSION_CODENAME=' /usr/lib/os-release; echo "VERSION_CODENAME=$1"; } > /etc/os-release
