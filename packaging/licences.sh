#!/bin/sh
# licences.sh TARGET...: prints the licences of the crates that the tool and the library link when
# they are built for these targets. Their terms ask that binaries come with these notices.
set -eu
cd "$(dirname "$0")/.."
cargo=${CARGO:-cargo} sources=target/vendor

# A macro's crate runs only in the compiler. Our own crates are the ones that are shown with a path.
tree=$(for target; do
    "$cargo" tree --locked --package sysvshim --package libsysvshim --target "$target" \
        --edges normal,no-proc-macro --prefix none --no-dedupe --format '{p}' || exit
done)
"$cargo" vendor --quiet --locked --versioned-dirs --respect-source-config "$sources" >/dev/null

echo "sysvshim contains the crates below. It also contains Rust's standard library, which is"
echo 'copyright The Rust Project Contributors, under the MIT licence or the Apache License 2.0.'
for crate in $(echo "$tree" | sed -n 's/^\([^ ]*\) v\([^ ]*\)$/\1-\2/p' | sort -u); do
    printf '\n======== %s ========\n' "$crate"
    sed -n 's/^license = "\(.*\)"$/Licence: \1/p' "$sources/$crate/Cargo.toml"
    texts=$(find "$sources/$crate" -maxdepth 2 -type f \
        \( -iname '*licen[cs]e*' -o -iname 'copy*[gt]' -o -iname 'notice*' \) ! -name '*.rs' | sort)
    # Some packages name their licence and their authors, but leave the text out.
    [ -n "$texts" ] || sed -n '/^authors = /{:more
/]$/!{N;b more
};p;}' "$sources/$crate/Cargo.toml"
    for text in $texts; do
        printf '\n-------- %s --------\n' "${text##*/}"
        cat "$text"
    done
done
