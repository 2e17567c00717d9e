#!/bin/sh
# Boots the arm64 kernel, and runs static builds of the C tests there under supervision, as an
# Android app would: unprivileged, under Yama 1 and a filter that traps, and with no /dev/shm.
set -eu
umask 022
cd "$(dirname "$0")/../.."
. packaging/cross/machine.sh

tests=shim-tests/tests/supervisor
new_machine supervisor
mkdir -p "$root/cases" "$root/etc"
options=-static
for name in ${C_TESTS:-supervised/traced supervised/unnoticed supervised/undumpable msg-blocking sem sem-undo shm-lifetime}; do
    compile "c-tests/$name.c" -o "$root/cases/${name##*/}"
done
compile "$tests/outer-filter.c" -o "$root/bin/outer-filter"
cat "$tests"/cases-for-*.txt >"$root/left-out"
install "$tests/as-an-app.sh" "$root"
echo 'app:x:10000:10000::/tmp:/bin/sh' >"$root/etc/passwd"

boot 4k <<'JOB'
set -e
umount /dev/shm
rmdir /dev/shm
as_app() { start-stop-daemon -S -c app -n none -a "$@"; }
echo 1 >/proc/sys/kernel/yama/ptrace_scope
as_app /as-an-app.sh
echo 2 >/proc/sys/kernel/yama/ptrace_scope
as_app /sysvshim/sysvshim -- run --private --supervise true 2>&1 | grep 'ptrace is refused'
JOB
