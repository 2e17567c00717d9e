#!/bin/sh
# Stores format-2-files.tar.gz beside this script: segments in reused and overflowed files, together
# with the overflow directory. A later format's overflow is tied to its link, and cannot be moved.
#
#     unshare --mount --ipc shim-tests/stored/store-files.sh DIRECTORY
#
# DIRECTORY holds a release of format 2. Run it as root and only under unshare, since it mounts over
# /dev/shm and /var/tmp.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
release=$(cd "$1" && pwd)
[ "$(readlink /proc/self/ns/mnt)" != "$(readlink "/proc/$PPID/ns/mnt")" ] ||
    { echo "$0: run it under unshare --mount --ipc" >&2 && exit 2; }
mount -t tmpfs -o size=8m none /dev/shm
mount -t tmpfs none /var/tmp

cc -O1 -pthread -o /dev/shm/stored "$here/../../c-tests/stored.c"
LD_PRELOAD="$release/libsysvshim.so" SYSVSHIM_NAMESPACE=/dev/shm/files /dev/shm/stored fill_files
cp -a /var/tmp /dev/shm/files/var-tmp
tar -C /dev/shm/files --numeric-owner --sort=name -cS . | gzip -9n >"$here/format-2-files.tar.gz"
