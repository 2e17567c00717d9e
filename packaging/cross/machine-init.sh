#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the machine that machine.sh boots.
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
mkdir /dev/shm
mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd

page=$(awk '/^KernelPageSize/ { print $2; exit }' /proc/self/smaps)
echo "Linux $(uname -rm), with pages of $page KiB"
sh /job
echo "The job ended with status $?"
poweroff -f
