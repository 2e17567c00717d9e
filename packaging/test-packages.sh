#!/bin/sh
# Packs the crates that a user needs, installs the tool from those packages alone, outside the
# checkout, and runs stress-ng on it where the kernel has no room for a queue. Needs Cargo 1.90.
set -eu
cd "$(dirname "$0")/.."
cargo=${CARGO:-cargo} checkout=$PWD crates='sysvshim-core sysvshim-supervisor sysvshim'
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

# The installation below builds the packages, so Cargo need not build them too.
# shellcheck disable=SC2046,SC2086 # Each word is an argument.
"$cargo" package --locked --allow-dirty --no-verify $(printf -- '--package %s ' $crates)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
for crate in $crates; do tar -xmf "$checkout/target/package/$crate-$version.crate"; done
# The two libraries stand in for what a registry would serve.
"$cargo" install --path "sysvshim-$version" --root . --target-dir "$checkout/target/from-packages" \
    --config "patch.crates-io.sysvshim-core.path='sysvshim-core-$version'" \
    --config "patch.crates-io.sysvshim-supervisor.path='sysvshim-supervisor-$version'"

unshare --ipc --map-root-user sh -ec 'echo 0 >/proc/sys/kernel/msgmni
    bin/sysvshim run --private -- stress-ng --msg 2 --msg-ops 20000 --verify --metrics-brief' >log 2>&1 ||
    { cat log; exit 1; }
cat log
grep -Eq ' msg +20000 ' log
