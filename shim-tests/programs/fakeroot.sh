#!/bin/bash
# fakeroot preloads its own library first, and fakes stat and geteuid. Its daemon closes every
# descriptor, and on SIGTERM saves its state and removes its objects from the handler.
# shellcheck source=shim-tests/programs/common.sh
. "$(dirname "$0")/common.sh"

"${unprivileged[@]}" fakeroot-sysv -s state sh -e >log <<'SCRIPT'
for user in 1 2 3 4; do
    for group in $(seq 20); do
        touch "$user.$group" && chown "$user:$group" "$user.$group"
    done &
done
wait
mknod device c 1 3
id -u
stat -c '%F %t %T' device
stat -c '%n %u.%g' ./*.* | grep -Ec '^./(.*) \1$'
SCRIPT
expect 'uid, device and faked owners' '0 character special file 1 3 80' "$(xargs <log)"
[ -f device ] || fail 'the device is real'

nothing_is_left() { [ "$(ipcs | grep -c ^0x)" = 0 ]; }
eventually nothing_is_left
the_state_is_saved() { [ -f state ] && [ "$(wc -l <state)" -ge 81 ]; }
eventually the_state_is_saved
echo ok
