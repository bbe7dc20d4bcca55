# Puts Debian's ordinary kernel and an initramfs into /opt/guest. The package is only unpacked,
# since installing it would bring a boot loader's tools and 400 MB of drivers.
boot_modules='virtio_pci virtio_console virtio_net virtio_blk 9pnet_virtio 9p'
later_modules='overlay ext4 crc32c_generic nfsd nfsv3 nfsv4 fuse dummy
    crc32_generic rdma_rxe rdma_ucm ib_uverbs'
architecture=$(dpkg --print-architecture)
cd "$(mktemp -d)"
. /run/build/apt-update.sh
apt_update "$architecture"
kernel=$(apt-cache $APT_OPTIONS depends "linux-image-$architecture" |
    awk '/Depends:/ { print $2; exit }')
apt-get $APT_OPTIONS -o APT::Sandbox::User=root download "$kernel" busybox-static
for package in *.deb; do
    dpkg-deb --extract "$package" unpacked
    dpkg-deb --show --showformat 'installed ${Package} ${Version}\n' "$package"
done
release=$(ls unpacked/lib/modules)
depmod --basedir unpacked "$release"

# Prints the files of these modules and of those that they need, in the order of loading.
files_of() {
    modprobe --dirname "$PWD/unpacked" --set-version "$release" --show-depends --all "$@" > needed
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' needed
}

# Guests see the container's files as their own, so the modules go where modprobe looks.
modules=/usr/lib/modules/$release
mkdir -p "$modules" /opt/guest initramfs/modules initramfs/root
files_of $boot_modules $later_modules > kept
xargs cp -t "$modules" "unpacked/lib/modules/$release"/modules.builtin* < kept
touch "$modules/modules.order"
depmod "$release"
cp "unpacked/boot/vmlinuz-$release" /opt/guest/kernel

files_of $boot_modules > first
xargs cp -t initramfs/modules < first
sed 's|.*/||' first > initramfs/modules/order
cp unpacked/bin/busybox initramfs/
install /run/build/initramfs-init initramfs/init
(cd initramfs && find . | ./busybox cpio -o -H newc > /opt/guest/initramfs)
rm -rf "$PWD" /var/lib/apt/lists/*
