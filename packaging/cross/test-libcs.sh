#!/bin/sh
# Runs suite.sh on the unpacked x86-64 archive, with programs of glibc 2.17 and of the newest glibc
# and musl that Debian has. Then runs it on the library as a musl host builds it, with this release's
# musl, and runs the differential tester with an agent that uses musl.
set -eu
umask 022
cd "$(dirname "$0")/../.."
. packaging/cross/programs.sh

fetch x86_64
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
chmod 755 "$scratch"
tar --extract --file "$dist.tar.gz" --directory "$scratch" --strip-components 1

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else unshare --map-root-user "$@"; fi; }

for libc in glibc-2.17 glibc-newest musl-newest; do
    compile_suite "$libc" '' "$scratch/$libc"
    as_root packaging/cross/suite.sh "$scratch/sysvshim" "$scratch/$libc"
done

build_for_musl - --config profile.release.lto=true --package libsysvshim
install "$built-musl/release/libsysvshim.so" "$scratch"
compile_suite musl '' "$scratch/musl"
as_root packaging/cross/suite.sh "$scratch/sysvshim" "$scratch/musl"
"$scratch/sysvshim" run --private --strict -- ipcmk --queue

build_for_musl - --package shim-tests --example differential-agent
DIFFERENTIAL_AGENT=$built-musl/release/examples/differential-agent \
    cargo test --locked --package shim-tests --test differential the_shim_does_what_the_kernel_does
