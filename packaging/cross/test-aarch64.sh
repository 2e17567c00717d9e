#!/bin/sh
# test-aarch64.sh [KERNEL LIBC]...: boots each kernel under QEMU, and runs suite.sh there on what
# dist.sh built. A KERNEL is 4k, 16k or the absolute path of an image. A LIBC is glibc, glibc-2.17 or musl.
set -eu
umask 022
cd "$(dirname "$0")/../.."
. packaging/cross/machine.sh

# The first needs programs that the machine lacks. Emulation makes the others take minutes.
LEAVE_OUT=${LEAVE_OUT-'shells_and_tools_set_and_read_limits
    an_id_returns_after_a_full_wrap_of_the_sequence random_histories_give_one_series_of_ids
    threads_with_the_smallest_stack_may_come_and_go any_read_size_and_any_seek_work
    a_listing_during_churn_has_no_torn_or_repeated_row a_raised_semopm_allows_a_longer_array
    forking_is_safe_while_other_threads_are_inside_calls'}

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
