# shellcheck shell=sh
# An arm64 machine under QEMU, with a real kernel, BusyBox, glibc and the archive from dist.sh.
. packaging/cross/programs.sh

# The first of these cases needs programs that the machine lacks, and the second times signals to
# within microseconds. Emulation makes the others take minutes.
LEAVE_OUT=${LEAVE_OUT-'shells_and_tools_set_and_read_limits
    a_signal_just_after_a_call_begins_is_not_slept_through
    an_id_returns_after_a_full_wrap_of_the_sequence random_histories_give_one_series_of_ids
    threads_with_the_smallest_stack_may_come_and_go any_read_size_and_any_seek_work
    a_listing_during_churn_has_no_torn_or_repeated_row a_raised_semopm_allows_a_longer_array
    forking_is_safe_while_other_threads_are_inside_calls'}

fetch_busybox() {
    unpack_packages aarch64 busybox
    find "$into" -path '*/bin/busybox' -exec mv {} "$into" \; -quit
}

# Debian's releases name their kernels differently, so the newest of this flavour is looked up.
fetch_kernel() {
    apt_for aarch64 apt-get update
    package=$(apt_for aarch64 apt-cache pkgnames linux-image- |
        grep -E "^linux-image-[0-9]+\.[0-9]+\.[0-9]+[-+][0-9a-z]+-$1\$" | sort -V | tail -n 1)
    [ -n "$package" ] || fail "this machine's Debian release has no $1 kernel; name an image instead"
    mkdir -p "$into"
    cd "$into" || exit
    apt_for aarch64 apt-get download "$package"
    dpkg-deb --fsys-tarfile ./*.deb | tar --extract --to-stdout --wildcards './boot/vmlinuz-*' >vmlinuz
    rm ./*.deb
    cd "$OLDPWD" || exit
}

# new_machine NAME: lays its files out in $root, where the caller may add more.
new_machine() {
    fetch aarch64
    once busybox-aarch64 fetch_busybox
    root=$PWD/target/machines/$1
    rm -rf "$root"
    mkdir -p "$root/bin" "$root/dev" "$root/lib" "$root/proc"
    install -d -m 1777 "$root/tmp" "$root/var/tmp"
    install "$cross/busybox-aarch64/busybox" "$root/bin"
    install packaging/cross/machine-init.sh "$root/init"
    cp -r "$dist" "$root/sysvshim"
    for name in ld-linux-aarch64.so.1 libc.so.6 libdl.so.2 libgcc_s.so.1 libm.so.6 libpthread.so.0 \
        libresolv.so.2; do
        install "$("$compiler" -print-file-name="$name")" "$root/lib"
    done
}

# boot 4k|16k|IMAGE: runs standard input there as a script, and fails if that does.
boot() {
    # Of these two, only the older lacks the atomic instructions of Armv8.1, and 16 KiB pages.
    case $1 in
        4k) flavour=cloud-arm64 cpu=cortex-a72 ;;
        16k) flavour=arm64-16k cpu=neoverse-n1 ;;
        *) flavour='' cpu=neoverse-n1 image=$1 ;;
    esac
    cat >"$root/job"
    if [ -n "$flavour" ]; then
        once "linux-$flavour" fetch_kernel "$flavour"
        image=$into/vmlinuz
    fi
    (cd "$root" && find . | cpio --quiet --create --format newc --owner 0:0) >"$root.cpio"
    # Fixed addresses let QEMU use again what it has translated.
    timeout --foreground 2400 qemu-system-aarch64 -machine virt -accel tcg -cpu "$cpu" -smp 2 -m 2G \
        -nic none -display none -monitor none -serial stdio -no-reboot \
        -kernel "$image" -initrd "$root.cpio" \
        -append 'console=ttyAMA0 quiet panic=-1 nokaslr norandmaps mitigations=off' </dev/null |
        tee "$root.log"
    tr -d '\r' <"$root.log" | grep -qx 'The job ended with status 0' || fail "see $root.log"
}
