#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the machine that compare-extended.sh boots.
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
mkdir /dev/shm
mount -t tmpfs shm /dev/shm

cd /results || exit
sysvshim compare --extend --svg ids.svg >report.txt 2>&1
echo $? >status

# The second serial port is a file on the host.
{ stty raw <&1 && tar -c -- *; } 1<>/dev/ttyS1
poweroff -f
