#!/bin/sh
# test-android.sh [FOLDER]: boots the arm64 kernel, and runs as-android.sh there with Android's own
# loader and C library. FOLDER holds libc.so and linker64. Without it they come from Debian.
set -eu
umask 022
given=${1:+$(realpath "$1")}
cd "$(dirname "$0")/../.."
# bionic has no pthread_cancel.
SUITE=${SUITE:-'android bypass environment faults habits handlers listings msg msg-blocking permissions
    registry routes sem sem-undo shm shm-fork shm-lifetime signal-functions signals sysctls unshare'}
. packaging/cross/machine.sh

leave_out() { LEAVE_OUT="$LEAVE_OUT $*"; }
# This bionic has no libm and no robust mutexes, runs no library's destructors at exit, has too large
# a heap to lock, accepts its own signals' numbers, and hangs after a jump out of fork.
leave_out a_handlers_floating_point_state_ends_with_it the_programs_own_robust_mutexes_keep_working \
    constructors_and_destructors_of_other_libraries_may_call mlockall_within_the_usual_limit_is_enough \
    bad_signal_numbers_are_refused a_jump_out_of_fork_leaves_the_count_right
# These cases make system calls that the filter refuses.
leave_out syscall_passes_other_numbers_on_with_all_their_arguments \
    a_setting_governs_the_calls_however_it_is_opened a_reused_pid_is_not_taken_for_the_holder \
    other_flags_and_refused_calls_change_nothing every_kind_of_clone_isolates_its_child
# This one needs Linux 4.14, which wipes a page in a forked child.
leave_out a_child_of_a_raw_clone_detaches_only_its_own

# This source package of Debian 11 has an arm64 bionic of Android 9 among its test data.
download_bionic() (
    release=bullseye kind=deb-src
    mkdir -p "$into" && cd "$into" &&
        apt_for aarch64 apt-get update &&
        apt_for aarch64 apt-get source --download-only --tar-only android-platform-system-core
)

fetch_bionic() {
    if ! download_bionic; then
        echo 'test-android is skipped: the source package android-platform-system-core of Debian 11'
        echo 'cannot be had. Set BIONIC to a folder that holds libc.so and linker64 for arm64.'
        exit 0
    fi
    data=libunwindstack/tests/files/offline/shared_lib_in_apk_arm64
    tar --extract --file "$into"/*.orig.tar.xz --directory "$into" --strip-components 5 \
        "$data/libc.so" "$data/linker64"
    rm "$into"/*.orig.tar.xz
}

[ -n "$given" ] || once bionic fetch_bionic
bionic=${given:-$into}
for name in libc.so linker64; do
    [ -f "$bionic/$name" ] || fail "$bionic does not hold $name"
done

new_machine android
mkdir -p "$root/system/bin" "$root/system/lib64"
install "$bionic/linker64" "$root/system/bin"
install "$bionic/libc.so" "$root/system/lib64"
ln -s /bin/sh /bin/env "$root/system/bin"
# A test preloads this.
"$compiler" -shared -nostdlib -x c /dev/null -o "$root/system/lib64/libm.so.6"
"$compiler" -O1 -shared -fPIC -nostdlib packaging/cross/bionic/libdl.c "$bionic/linker64" \
    -Wl,-soname,libdl.so,--version-script,packaging/cross/bionic/libdl.map -o "$root/system/lib64/libdl.so"

compile_suite bionic "$root" /tests/bionic -DLONGEST_LIFE_NS=30000000
for libc in bionic glibc musl; do
    choose_libc "$libc" "$root" "/tests/$libc/lib"
    for name in peers starter; do compile "c-tests/$name.c" -o "$root/tests/$libc/$name"; done
done
mkdir "$root/tests/static"
compile c-tests/peers.c -static -Wl,--no-dynamic-linker -o "$root/tests/static/peers"
choose_libc glibc "$root" /tests/glibc/lib
compile c-tests/old-system.c -o "$root/bin/old-system"
install packaging/cross/suite.sh packaging/cross/as-android.sh "$root"
printf '%s\n' "$LEAVE_OUT" >"$root/left-out"

boot 4k <<'JOB'
set -e
umount /dev/shm
rmdir /dev/shm /tmp /var/tmp
echo 1 >/proc/sys/kernel/yama/ptrace_scope
LEAVE_OUT=$(cat /left-out) /as-android.sh
JOB
