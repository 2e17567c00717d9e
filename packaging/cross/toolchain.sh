# shellcheck shell=sh
# shellcheck disable=SC2034 # The scripts that source this use its variables.
# Fetches into target/cross what building for other systems takes, and builds with it. Sourced from
# the top of the checkout. Nothing is installed on the machine.

cross=$PWD/target/cross
RUST=1.93.1
DEBIAN_MIRROR=${DEBIAN_MIRROR:-http://deb.debian.org/debian}

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# once NAME COMMAND...: lets the command fill $into, which becomes $cross/NAME, unless it has before.
once() {
    into=$cross/$1
    shift
    [ ! -e "$into.done" ] || return 0
    rm -rf "$into"
    mkdir -p "$cross"
    "$@"
    touch "$into.done"
}

# Rust with its sources, and glibc 2.17 for both processors.
fetch_rust() {
    command -v micromamba >/dev/null || fail 'micromamba is needed, to fetch Rust and glibc 2.17'
    micromamba create --quiet --yes --prefix "$into" --override-channels --channel conda-forge \
        "rust=$RUST" "rust-src=$RUST" "rust-std-aarch64-unknown-linux-gnu=$RUST" \
        sysroot_linux-64=2.17 sysroot_linux-aarch64=2.17
}

# apt_for PROCESSOR COMMAND ARGUMENT...: runs apt-get or apt-cache on that processor's packages. They
# are those of this machine's Debian release, unless $release names another one.
apt_for() {
    case $1 in x86_64) debian=amd64 ;; aarch64) debian=arm64 ;; esac
    state=$cross/apt-$1${release:+-$release} apt=$2
    shift 2
    mkdir -p "$state/lists/partial"
    if [ -n "${release-}" ]; then
        keys=/usr/share/keyrings/debian-archive-keyring.gpg
        echo "${kind:-deb} [signed-by=$keys] $DEBIAN_MIRROR $release main" >"$state/sources.list"
        set -- -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=- "$@"
    fi
    "$apt" -q -o APT::Architecture="$debian" -o APT::Architectures="$debian" \
        -o Acquire::Retries=3 -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)" \
        -o Dir::State="$state" -o Dir::State::status=/dev/null -o Dir::Cache="$state" "$@"
}

# unpack_packages PROCESSOR PACKAGE...
unpack_packages() (
    processor=$1
    shift
    mkdir -p "$into"
    cd "$into" || exit
    apt_for "$processor" apt-get update
    apt_for "$processor" apt-get download "$@"
    for package in *.deb; do dpkg-deb --extract "$package" . && rm "$package"; done
)

fetch_musl() {
    unpack_packages "$1" musl musl-dev
    "$1-linux-gnu-gcc" -c -fPIC packaging/cross/no-unwinder.c -o "$into/unwind.o"
    libraries=$into/usr/lib/$1-linux-musl
    ar rcs "$libraries/libunwind.a" "$into/unwind.o"
    ln -s libunwind.a "$libraries/libgcc_s.a"
    [ -e "$libraries/libc.so" ] || cp "$into/lib/$1-linux-musl/libc.so" "$libraries"
}

# fetch PROCESSOR: also says where things are, for the functions below.
fetch() {
    processor=$1
    once "rust-$RUST" fetch_rust
    once "musl-$processor" fetch_musl "$processor"
    rust=$cross/rust-$RUST
    old_glibc=$rust/$processor-conda-linux-gnu/sysroot
    musl=$cross/musl-$processor
    compiler=$processor-linux-gnu-gcc
    built=$cross/build-$processor/$processor-unknown-linux
    for_android=$cross/build-android/aarch64-unknown-linux-gnu/release/libsysvshim.so
    dist=$PWD/target/dist/sysvshim-$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)-$processor
}

# cargo_for LIBC ARGUMENT...: builds with each line of $flags passed to rustc.
cargo_for() {
    target=$processor-unknown-linux-$1
    shift
    RUSTC=$rust/bin/rustc CARGO_TARGET_DIR=$cross/build-$processor \
        CARGO_ENCODED_RUSTFLAGS=$(printf '%s\037' "$flags" | tr '\n' '\037')-Clinker=$compiler \
        "$rust/bin/cargo" build --release --locked --target "$target" "$@"
}

# Links against glibc 2.17, so that nothing newer is needed.
build_for_old_glibc() {
    flags="-Clink-arg=--sysroot=$old_glibc
-L$old_glibc/usr/lib64"
    cargo_for gnu "$@"
}

# build_for_musl +|- ARGUMENT...: links statically, or not. conda-forge has no standard library for
# musl, so Cargo builds one, which it counts as an unstable feature.
build_for_musl() {
    flags="-Ctarget-feature=$1crt-static
-Clink-self-contained=no
-Clink-arg=-B$musl/usr/lib/$processor-linux-musl"
    case $1 in
        +) flags="$flags
-L$musl/usr/lib/$processor-linux-musl" ;;
        -) flags="$flags
-Clink-arg=-Wl,--dynamic-linker,/lib/ld-musl-$processor.so.1" ;;
    esac
    shift
    (
        export RUSTC_BOOTSTRAP=1
        cargo_for musl -Zbuild-std=std,panic_abort -Zbuild-std-features= \
            --config profile.release.lto=false "$@"
    )
}

# Builds the library for bionic, as $for_android. Nothing of Android's is needed for that: empty
# libraries give it the names that it must ask Android's loader for. The standard library is built
# without its panic messages, which need thread-local storage, and Android 9's loader has none.
build_for_android() (
    stubs=$cross/android-stubs
    mkdir -p "$stubs"
    for name in c dl; do
        "$compiler" -shared -nostdlib -Wl,-soname,"lib$name.so" -x c /dev/null -o "$stubs/lib$name.so"
    done
    for name in gcc_s m pthread rt util; do ar rcs "$stubs/lib$name.a"; done
    RUSTC_BOOTSTRAP=1 RUSTC=$rust/bin/rustc CARGO_TARGET_DIR=$cross/build-android \
        RUSTFLAGS="-Zunstable-options -Cpanic=immediate-abort -Clinker=$compiler" \
        "$rust/bin/cargo" rustc --release --locked --target aarch64-unknown-linux-gnu \
        -Zbuild-std=std,panic_abort -Zbuild-std-features= --package libsysvshim -- --cfg bionic \
        -L "$stubs" -Clink-arg=-Wl,--no-as-needed,-lc,-ldl
)
