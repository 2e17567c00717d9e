#!/bin/bash
# stress-ng.sh STRESSOR OPERATIONS [OPTION]...
# stress-ng also exits with 0 after a skip or a time-out, so its own count of the work is checked.
# shellcheck source=shim-tests/programs/common.sh
. "$(dirname "$0")/common.sh"

stressor=$1 operations=$2
stress-ng "--$stressor" 2 "--$stressor-ops" "$operations" "${@:3}" \
    --verify --metrics-brief --timeout 240 >log 2>&1 || fail stress-ng
! grep -Eqi 'fail:|error:|skipp|unsuccessful' log || fail 'stress-ng complained'
counted=$(awk -v name="$stressor" '$2 == "metrc:" && $4 == name { print $5; exit }' log)
[ "$counted" -ge "$operations" ] || fail "only $counted operations"
echo ok
