# link.sh LINK TARGET
[ -e "$1" ] || ln -s "$2" "$1"
