# foreign-starter.sh TRIPLE NAME
"$1-gcc" -static -O -o "/usr/bin/$2" /run/build/start-32-bit.c
