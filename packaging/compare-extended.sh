#!/bin/sh
# Boots Debian's kernel with ipcmni_extend under QEMU, runs `sysvshim compare --extend` there, and
# leaves report.txt and ids.svg in DIRECTORY. Set KERNEL to boot an image of your own.
set -eu
umask 022
project=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:?usage: compare-extended.sh DIRECTORY}"
KERNEL=${KERNEL:+$(realpath "$KERNEL")}
cd "$1"

fail() {
    echo "compare-extended: $*" >&2
    exit 1
}

download_kernel() {
    package=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends:/ { print $2; exit }')
    [ -n "$package" ] || fail 'apt knows no cloud kernel; run apt-get update, or set KERNEL'
    apt-get download "$package"
    dpkg-deb --fsys-tarfile "$package"_*.deb | tar -xO --wildcards './boot/vmlinuz-*' >vmlinuz.part
    rm "$package"_*.deb
    mv vmlinuz.part vmlinuz
}

build_initramfs() {
    rm -rf root
    mkdir -p root/bin root/dev root/proc root/results root/tmp
    install "$(command -v busybox)" "$project/target/release/sysvshim" \
        "$project/target/release/libsysvshim.so" root/bin
    install "$project/packaging/compare-extended-init.sh" root/init
    ldd root/bin/* 2>/dev/null |
        awk '/^\t/ { for (i = 1; i <= NF; i++) if ($i ~ /^\//) print $i }' |
        xargs -I {} install -D {} root{}
    (cd root && find . | cpio --quiet --create --format newc --owner 0:0) >initramfs
}

[ -n "$KERNEL" ] || [ -e vmlinuz ] || download_kernel
build_initramfs
rm -f report.txt ids.svg status
timeout --foreground 1800 qemu-system-x86_64 -accel tcg -cpu max -m 1G -nic none -display none \
    -no-reboot -serial file:console.log -serial file:results.tar \
    -kernel "${KERNEL:-vmlinuz}" -initrd initramfs -append 'ipcmni_extend console=ttyS0 panic=-1'

tar -xmf results.tar || fail "the guest returned no results; see $PWD/console.log"
cat report.txt
[ "$(cat status)" = 0 ] || fail 'the comparison failed'
grep -q '^All .* calls gave the same result' report.txt || fail 'the kernel took no part'
