#!/bin/sh
# The unprivileged part of packaging/cross/test-supervisor.sh.
passed=0 failed=0

# attempt FILTER PROGRAM CASE
attempt() {
    if timeout -s KILL 300 outer-filter "$1" /sysvshim/sysvshim run --private "$2" "$3" >/tmp/out 2>&1 &&
        grep -qE '^([1-9][0-9]* checks|skipped: .*)$' /tmp/out; then
        grep '^skipped: ' /tmp/out || passed=$((passed + 1))
    else
        failed=$((failed + 1))
        echo "FAILED $*"
        tail -n 20 /tmp/out
    fi
}

for program in /cases/*; do
    for case in $("$program" | grep -vxFf /left-out); do
        attempt android "$program" "$case"
    done
done
for case in $(/cases/traced); do
    attempt kill /cases/traced "$case"
done
echo "supervised, as uid $(id -u): $passed passed, $failed failed"
[ "$failed" = 0 ] && [ "$passed" -gt 0 ]
