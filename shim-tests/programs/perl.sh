#!/bin/bash
# Perl's IPC::Msg, IPC::Semaphore and IPC::SharedMem.
# shellcheck source=shim-tests/programs/common.sh
. "$(dirname "$0")/common.sh"

expect results 'count 900, from w1 w2 w3, values 1 0, attached 0, queued 0, EINTR' \
    "$(perl "$programs/workers.pl")"
echo ok
