# shellcheck shell=sh
# Compiles the C tests for each C library.
. packaging/cross/toolchain.sh

SUITE=${SUITE:-'android bypass cancellation cancellation-async environment faults habits handlers
    listings msg msg-blocking permissions registry routes sem sem-undo shm shm-fork shm-lifetime
    signal-functions signals sysctls unshare'}

# The newest C libraries that Debian has are those of its unstable release.
fetch_newest() (
    release=sid
    unpack_packages "$processor" libc6 libc6-dev libgcc-s1 musl musl-dev
    ln -s usr/lib usr/lib64 "$into"
)

# use_musl PACKAGES ROOT DIRECTORY
use_musl() {
    cp -L "$1/usr/lib/$processor-linux-musl/libc.so" "$2$3/ld-musl.so"
    options="$(musl_headers "$1") -B$1/usr/lib/$processor-linux-musl
        -static-libgcc -Wl,--dynamic-linker,$3/ld-musl.so"
}

musl_headers() {
    echo "-D_LARGEFILE64_SOURCE -nostdinc -isystem $1/usr/include/$processor-linux-musl
        -idirafter $("$compiler" -print-file-name=include) -idirafter $old_glibc/usr/include"
    # The atomics in a libgcc for glibc call a function that the other C libraries lack.
    [ "$processor" != aarch64 ] || echo -mno-outline-atomics
}

# choose_libc LIBC ROOT DIRECTORY: makes `compile` build programs for a machine whose / is ROOT.
# Unless it is the compiler's own, the C library and its loader go along, in DIRECTORY. bionic must
# already be in ROOT/system, where test-android.sh puts it.
choose_libc() {
    mkdir -p "$2$3"
    start='' libraries='-pthread -ldl -lrt'
    own_loader="-Wl,--disable-new-dtags,-rpath,$3,--dynamic-linker,$3/ld-linux.so"
    case $1 in
        glibc) options= ;;
        glibc-2.17)
            cp -L "$old_glibc"/lib64/ld-linux*.so.? "$2$3/ld-linux.so"
            for name in libc.so.6 libdl.so.2 libm.so.6 libpthread.so.0 librt.so.1; do
                cp -L "$old_glibc/lib64/$name" "$2$3"
            done
            # Cancellation loads this, and the machine's own needs a newer glibc.
            [ "$processor" != x86_64 ] || cp -L "$rust/lib/libgcc_s.so.1" "$2$3"
            options="-isystem $old_glibc/usr/include -B$old_glibc/usr/lib64 --sysroot=$old_glibc
                $own_loader"
            ;;
        glibc-newest)
            once "newest-$processor" fetch_newest
            newest=$into/usr/lib/$processor-linux-gnu
            cp -L "$newest"/ld-linux*.so.? "$2$3/ld-linux.so"
            cp -L "$newest"/lib*.so.? "$2$3"
            options="-isystem $into/usr/include/$processor-linux-gnu -isystem $into/usr/include
                -idirafter $old_glibc/usr/include -B$newest --sysroot=$into $own_loader"
            ;;
        musl) use_musl "$musl" "$2" "$3" ;;
        musl-newest)
            once "newest-$processor" fetch_newest
            use_musl "$into" "$2" "$3"
            ;;
        bionic)
            options="$(musl_headers "$musl") -include packaging/cross/bionic/adapt.h -nostdlib -rdynamic
                -Wl,--allow-shlib-undefined,--dynamic-linker,/system/bin/linker64"
            start=packaging/cross/bionic/start.c
            libraries="$2/system/lib64/libc.so $2/system/lib64/libdl.so"
            ;;
        *) fail "$1 is none of glibc, glibc-2.17, glibc-newest, musl, musl-newest and bionic" ;;
    esac
}

# shellcheck disable=SC2086 # Each variable holds several words, or none.
compile() {
    case " $* " in *' -shared '*) ;; *) set -- ${start-} "$@" ;; esac
    "$compiler" -O1 -Wall -Wextra -Werror $options "$@" ${libraries:--pthread -ldl -lrt}
}

# compile_suite LIBC ROOT DIRECTORY [OPTION]...: compiles what suite.sh runs. The options are the storm's.
compile_suite() (
    choose_libc "$1" "$2" "$3/lib"
    suite=$2$3
    shift 3
    mkdir -p "$suite/cases"
    for name in $SUITE; do
        compile "c-tests/$name.c" -o "$suite/cases/$name"
    done
    compile c-tests/plugin.c -shared -fPIC -o "$suite/plugin.so"
    compile shim-tests/tests/survival/victims/storm.c "$@" -o "$suite/storm"
)
