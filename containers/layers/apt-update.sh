# Other scripts source this file. `apt_update ARCHITECTURE` reads the package lists of an
# architecture, or of `source`. Where Debian's mirrors have dropped that architecture or the whole
# release, or a suite has expired, it adds Debian's archive of old releases to APT_OPTIONS.
has_index() {
    local index="Architecture: $2"
    [ "$2" != source ] || index="Identifier: Sources"
    [ -n "$(apt-get $APT_OPTIONS indextargets "Codename: $1" "$index")" ]
}

apt_update() {
    local status=0 said codename kind=deb list=/run/build/sources.list suite
    said=$(apt-get $APT_OPTIONS update 2>&1) || status=$?
    codename=$(. /etc/os-release && [ "$ID" = debian ] && echo "$VERSION_CODENAME") || true
    case $status:$said in
        0:*) has_index "$codename" "$1" && codename= ;;
        *" 404 "*) ;;
        *" is expired "*) [ "$codename" != sid ] || codename= ;; # unstable must be today's
        *) codename= ;; # a network that fails is no reason to take older packages
    esac
    if [ -z "$codename" ]; then
        echo "$said"
        return $status
    fi

    echo "the mirror lacks some of $codename for $1, so Debian's archive is asked"
    [ "$1" != source ] || kind=deb-src
    cat /etc/apt/sources.list > $list 2> /dev/null || true
    for suite in "debian $codename" "debian-security $codename-security"; do
        if ! has_index "${suite#* }" "$1"; then
            printf '\n%s\n' "$kind [check-valid-until=no] http://archive.debian.org/$suite main" >> $list
        fi
    done
    APT_OPTIONS="$APT_OPTIONS -o Dir::Etc::sourcelist=$list"
    # This reports the mirror's loss again, so only the outcome counts.
    said=$(apt-get $APT_OPTIONS update 2>&1) || true
    # A security suite expires and loses its files weeks before the archive has it. A base may hold
    # its packages, which the release's own do not fit, so those may be downgraded.
    if ! has_index "$codename-security" "$1"; then
        echo "nobody serves $codename-security for $1, so its updates are left out"
        printf 'Package: *\nPin: release n=%s\nPin-Priority: %s\n\n' \
            "$codename-security" -1 "$codename" 1001 > /run/build/preferences
        APT_OPTIONS="$APT_OPTIONS -o Dir::Etc::preferences=/run/build/preferences
            -o APT::Get::allow-downgrades=true"
    fi
    # The last resort is the mirror's expired index, whose signature is checked as ever.
    if ! has_index "$codename" "$1"; then
        APT_OPTIONS="$APT_OPTIONS -o Acquire::Check-Valid-Until=false"
        said=$(apt-get $APT_OPTIONS update 2>&1) || true
    fi
    if ! has_index "$codename" "$1"; then
        echo "E: neither the mirror nor archive.debian.org serves $codename for $1"
        echo "$said"
        return $status
    fi
}
