#!/bin/sh
# test-aarch64.sh [KERNEL LIBC]...: boots each kernel under QEMU, and runs suite.sh there on what
# dist.sh built. A KERNEL is 4k, 16k or the absolute path of an image. A LIBC is glibc, glibc-2.17 or musl.
set -eu
umask 022
cd "$(dirname "$0")/../.."
. packaging/cross/machine.sh

[ $# != 0 ] || set -- 4k glibc 16k musl
while [ $# != 0 ]; do
    new_machine "${1##*/}-${2:?a C library must follow each kernel}"
    install packaging/cross/suite.sh "$root"
    printf '%s\n' "$LEAVE_OUT" >"$root/left-out"
    compile_suite "$2" "$root" "/tests/$2" -DLONGEST_LIFE_NS=30000000
    boot "$1" <<'JOB'
LEAVE_OUT=$(cat /left-out) /suite.sh /sysvshim/sysvshim /tests/*
JOB
    shift 2
done
