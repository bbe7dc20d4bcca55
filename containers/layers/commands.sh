# commands.sh NAME...: installs files of /run/build as commands.
cd /run/build
install "$@" /usr/local/bin
