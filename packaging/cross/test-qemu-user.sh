#!/bin/sh
# Has aarch64 guests of qemu-user share a namespace with a native x86-64 program, each preloaded
# from its own archive. Guests are given each page size that arm64 has.
set -eu
umask 022
cd "$(dirname "$0")/../.."
. packaging/cross/programs.sh

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

fetch x86_64
tool=$dist/sysvshim
choose_libc glibc '' "$scratch"
compile c-tests/peers.c -o "$scratch/native"
fetch aarch64
compile c-tests/peers.c -o "$scratch/guest"

# play native|PAGE_SIZE ARGUMENT...
play() {
    if [ "$1" = native ]; then
        shift
        set -- "$scratch/native" "$@"
    else
        page=$1
        shift
        set -- env -u LD_PRELOAD qemu-aarch64 -p "$page" -L /usr/aarch64-linux-gnu \
            -E "LD_PRELOAD=$dist/libsysvshim.so" "$scratch/guest" "$@"
    fi
    timeout -s KILL 120 "$tool" run --strict --no-supervise --namespace "$namespace" -- "$@"
}

# pair LEADER FOLLOWER
pair() {
    namespace=$scratch/$1-$2
    # The shell would report the kill that ends it.
    play "$2" follow 2>"$scratch/follower" &
    outcome=$(play "$1" lead) || fail "$1 cannot lead $2: $(cat "$scratch/follower")"
    wait
    [ "$outcome" = '13 checks' ] || fail "$1 made $outcome"
    "$tool" check "$namespace" >/dev/null
    echo "$1 leads $2: $outcome"
}

for size in 4096 16384 65536; do
    pair native $size
    pair $size native
done
