# The scripts that install a user's packages source this file.

# Each line has a package that waits for the MPI's layer, and the families that it depends on.
WAITING=/var/lib/mpi-matrix-waiting

# Without this option, apt takes an unknown name with a "." or a "+" for a pattern.
exact="-o APT::Cmd::Pattern-Only=true"

debian_has() {
    apt-cache $APT_OPTIONS $exact show "$1" > /dev/null 2>&1
}

# Sets `additions` to the name and version of each package that installing these would add.
simulate() {
    local name said
    for name; do
        if ! debian_has "$name"; then
            echo "E: Debian has no package $name"
            exit 1
        fi
    done
    if ! said=$(apt-get $APT_OPTIONS $exact install --simulate --no-install-recommends "$@" 2>&1); then
        echo "E: apt cannot install $*: $(echo "$said" | sed -n 's/^E: //p' | head -n 1)"
        echo "$said"
        exit 1
    fi
    additions=$(echo "$said" | sed -nE 's/^Inst (\S+) (\[\S+\] )?\((\S+) .*/\1 \3/p')
}

added_families() {
    echo "$additions" | sed -nE '
        s/^(libopenmpi[0-9]\S*|openmpi-bin) .*/openmpi/p
        s/^(libmpich[0-9]\S*|mpich) .*/mpich/p
        s/^(liblam[0-9]\S*|lam-runtime) .*/lam/p' | sort -u | xargs
}

install_and_report() {
    simulate "$@"
    # debian-python.py needs it, if Debian's numpy or mpi4py takes the place of ours.
    if echo "$additions" | grep -qE '^python3-(numpy|mpi4py) '; then
        set -- "$@" python3-packaging
    fi
    apt-get $APT_OPTIONS $exact install --yes --no-install-recommends "$@"
    echo "$additions" | sed -n 's/^./installed &/p'
}

forget_lists() {
    apt-get clean
    rm -rf /var/lib/apt/lists/* /var/log/apt/*
}
