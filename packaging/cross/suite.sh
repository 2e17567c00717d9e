#!/bin/sh
# suite.sh TOOL DIRECTORY: runs every case of the C tests that are compiled in DIRECTORY on the
# kernel and on the shim, and compares. Then runs a storm of kills. Needs root, and only BusyBox.
# LEAVE_OUT may name cases.
set -u
tool=$1
cd "$2" || exit
export PLUGIN="$PWD/plugin.so"
out=$(mktemp -d)
passed=0 failed=0 skipped=0

isolated() { timeout -s KILL 120 unshare --ipc "$@" </dev/null 2>&1 || echo "status $?"; }

# judge NAME COMMAND...
judge() {
    name=$1
    shift
    if "$@" >"$out/why" 2>&1; then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
        echo "FAILED $name"
        tail -n 30 "$out/why"
    fi
}

matches_the_kernel() {
    isolated "$@" >"$out/kernel" &
    isolated "$tool" run --strict --private -- "$@" >"$out/shim"
    wait
    diff -U 9 "$out/kernel" "$out/shim" || return
    ! grep -q '^skipped: ' "$out/kernel" || return 0
    tail -n 1 "$out/kernel" | grep -q '[1-9][0-9]* checks$' || { cat "$out/kernel" && false; }
}

survives_a_storm() {
    "$tool" run --strict --namespace "$1" -- ./storm 2000 1 >"$out/storm" || return
    echo "storm: $(tr '\n' ',' <"$out/storm" | sed 's/,$//; s/,/, /g')" >&3
    grep -qx '2000 kills' "$out/storm" && ! grep -E '^0 (messages|transfers|objects)' "$out/storm" &&
        "$tool" check "$1" && "$tool" remove "$1"
}

for program in "$PWD"/cases/*; do
    cases=$("$program") || exit
    start=$(date +%s)
    for case in $cases; do
        case " ${LEAVE_OUT-} " in *[[:space:]]"$case"[[:space:]]*) echo "$case left out" && continue ;; esac
        judge "${program##*/} $case" matches_the_kernel "$program" "$case"
        if reason=$(grep '^skipped: ' "$out/kernel"); then
            echo "$case $reason"
            skipped=$((skipped + 1))
        fi
    done
    echo "${program##*/}: $(($(date +%s) - start)) s"
done
judge storm survives_a_storm "suite-$$" 3>&1

rm -r "$out"
echo "$2: $((passed - skipped)) passed, $skipped skipped, $failed failed"
[ "$failed" = 0 ] && [ "$passed" -gt 1 ]
