# Every guest of every cell would otherwise share the identity that the package made up.
rm -f /var/lib/glusterd/glusterd.info
