#!/bin/bash
# PHP loads sysvmsg, sysvsem, sysvshm and shmop with RTLD_DEEPBIND, which looks past a preload.
# So ipcs, which binds normally, must see what they made.
# shellcheck source=shim-tests/programs/common.sh
. "$(dirname "$0")/common.sh"

expect results 'count 2000, from 4321, marks 1234, queued 0, empty, listed 4, left 0' \
    "$(php "$programs/workers.php")"
echo ok
