# shellcheck shell=sh
# Compiles the C tests for each C library.
. packaging/cross/toolchain.sh

SUITE=${SUITE:-'bypass cancellation cancellation-async environment faults habits handlers listings
    msg msg-blocking permissions registry routes sem sem-undo shm shm-fork shm-lifetime
    signal-functions signals sysctls unshare'}

# choose_libc LIBC ROOT DIRECTORY: makes `compile` build programs for a machine whose / is ROOT.
# Unless it is the compiler's own, the C library and its loader go along, in DIRECTORY.
choose_libc() {
    mkdir -p "$2$3"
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
                -Wl,--disable-new-dtags,-rpath,$3,--dynamic-linker,$3/ld-linux.so"
            ;;
        musl)
            cp "$musl/usr/lib/$processor-linux-musl/libc.so" "$2$3/ld-musl.so"
            options="-nostdinc -isystem $musl/usr/include/$processor-linux-musl
                -idirafter $("$compiler" -print-file-name=include) -idirafter $old_glibc/usr/include
                -B$musl/usr/lib/$processor-linux-musl
                -static-libgcc -Wl,--dynamic-linker,$3/ld-musl.so"
            # The atomics in a libgcc for glibc call a function that musl hides.
            [ "$processor" != aarch64 ] || options="$options -mno-outline-atomics"
            ;;
        *) fail "$1 is none of glibc, glibc-2.17 and musl" ;;
    esac
}

compile() {
    # shellcheck disable=SC2086 # One word for each option.
    "$compiler" -O1 -Wall -Wextra -Werror $options "$@" -pthread -ldl -lrt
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
