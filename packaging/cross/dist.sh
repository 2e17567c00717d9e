#!/bin/sh
# Builds target/dist/sysvshim-VERSION-PROCESSOR.tar.gz, and leaves its folder beside it.
#
# The tool is linked statically with musl. A static glibc would make system calls at start-up for
# which Android kills it.
set -eu
umask 022
cd "$(dirname "$0")/../.."
. packaging/cross/toolchain.sh

fetch "${1:?usage: dist.sh x86_64|aarch64}"
build_for_old_glibc --package libsysvshim
build_for_musl + --package sysvshim

rm -rf "$dist"
mkdir -p "$dist/docs"
"$processor-linux-gnu-strip" -o "$dist/sysvshim" "$built-musl/release/sysvshim"
"$processor-linux-gnu-strip" -o "$dist/libsysvshim.so" "$built-gnu/release/libsysvshim.so"
if [ "$processor" = aarch64 ]; then
    build_for_android
    "$processor-linux-gnu-strip" -o "$dist/libsysvshim-android.so" "$for_android"
fi
install -m 644 README.md CHANGELOG.md SECURITY.md LICENSE-* "$dist"
install -m 644 "$musl/usr/share/doc/musl/copyright" "$dist/LICENSE-musl"
CARGO=$rust/bin/cargo RUSTC=$rust/bin/rustc packaging/licences.sh \
    "$processor-unknown-linux-gnu" "$processor-unknown-linux-musl" >"$dist/LICENSE-crates"
install -m 644 docs/*.md docs/*.svg "$dist/docs"
tar --create --gzip --file "$dist.tar.gz" --sort=name --owner=0 --group=0 --numeric-owner \
    --directory target/dist "${dist##*/}"
echo "Built $dist.tar.gz"
