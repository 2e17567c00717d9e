#!/bin/sh
# Stores the fixtures of the format that a release writes, beside this script.
#
#     shim-tests/stored/store.sh [DIRECTORY]     where the release is; target/release by default
#
# Run it as root outside any container, so that the pids in the fixtures are the initial PID
# namespace's. The fixtures of a format that has been released are never written again.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
release=$(cd "${1:-$here/../../target/release}" && pwd)
work=$(mktemp -d /dev/shm/stored-XXXXXX)
trap 'rm -rf "$work"' EXIT

# Arguments: a namespace, the index mode, a file of c-tests, and one of its cases.
run() {
    unshare --ipc env LD_PRELOAD="$release/libsysvshim.so" SYSVSHIM_NAMESPACE="$work/$1" \
        SYSVSHIM_IPCMNI_EXTEND="$2" "$work/$3" "$4"
}

# Arguments: a namespace, and what follows the format in the archive's name.
pack() {
    format=$(od -An -j8 -N4 -tu4 "$work/$1"/store/*/state | tr -d ' ')
    tar -C "$work/$1" --numeric-owner --sort=name -cS . | gzip -9n >"$here/format-$format$2.tar.gz"
}

for program in stored stored-varied; do
    cc -O1 -pthread -Wl,-z,now -o "$work/$program" "$here/../../c-tests/$program.c"
done

run plain 0 stored fill
pack plain ''

for mode in varied:0 extended:1; do
    name=${mode%:*}
    run "$name" "${mode#*:}" stored-varied fill
    cp -a "$work/$name" "$work/$name-copy"
    # What the reader stamps must have a later time than anything stored.
    sleep 2
    run "$name-copy" "${mode#*:}" stored-varied describe >"$work/$name/description"
    pack "$name" "-$name"
done
