# Guests see the container's files as their own, so the guest kernel's modules go where modprobe
# looks. Its netfilter and all its drivers but one are of no use to them.
mkdir -p /usr/lib/modules
for modules in /usr/lib/uml/modules/*; do
    mv "$modules/kernel/drivers/net/dummy.ko" "$modules/kernel"
    rm -rf "$modules/kernel/drivers" "$modules/kernel/net/netfilter"
    ln -s "$modules" /usr/lib/modules/
    depmod "${modules##*/}"
done
# Its symbols are bound at the start, since binding one later takes more stack than a kernel has.
gcc -shared -fPIC -O -Wl,-z,now -o /usr/lib/uml/xstate.so /run/build/uml-xstate.c
