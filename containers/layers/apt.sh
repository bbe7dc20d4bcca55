# Installs the Debian packages named as arguments and reports their versions.
# Proxies arrive as variables of this process and a private CA in a tmpfs, so no image keeps them.
options="-o Acquire::Retries=3 -o Acquire::Languages=none -o APT::Update::Error-Mode=any"
if [ -s /run/build/ca.pem ]; then
    options="$options -o Acquire::https::CaInfo=/run/build/ca.pem"
fi
apt-get $options update
apt-get $options install --yes --no-install-recommends "$@"
dpkg-query --show --showformat 'installed ${Package} ${Version}\n' "$@"
apt-get clean
rm -rf /var/lib/apt/lists/* /var/log/apt/*
