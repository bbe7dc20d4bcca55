# The user that cells run as, and the folders that become their volumes.
useradd --uid 10001 --user-group --no-create-home --home-dir /tmp --shell /bin/bash mpi
install -d -o mpi -g mpi /work
install -d /opt/mpi-matrix
# The last word printed tells which wheels suit this base.
python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])'
