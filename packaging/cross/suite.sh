#!/bin/sh
# suite.sh TOOL DIRECTORY: runs every case of the C tests that are compiled in DIRECTORY on the
# kernel and on the shim, and compares. Then runs a storm of kills. Needs root, and only BusyBox.
# LEAVE_OUT may name cases. If TOOL gives up root, then ROOT_TOOL names one that does not. That one
# runs the cases that skip themselves otherwise, and the cases and programs that NEED_ROOT names.
set -u
tool=$1
cd "$2" || exit
export PLUGIN="$PWD/plugin.so"
out=$(mktemp -d)
passed=0 failed=0 skipped=0 as_root=0

isolated() { timeout -s KILL 120 unshare --ipc "$@" </dev/null 2>&1 || echo "status $?"; }

on_shim() { isolated "$1" run --strict --private -- "$2" "$3" >"$out/shim"; }
is_among() { case " $1 " in *[[:space:]]"$2"[[:space:]]*) ;; *) false ;; esac; }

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
    if is_among "${NEED_ROOT-}" "${1##*/}" || is_among "${NEED_ROOT-}" "$2" ||
        { on_shim "$tool" "$@" && [ -n "${ROOT_TOOL-}" ] && grep -q '^skipped: ' "$out/shim"; }; then
        on_shim "$ROOT_TOOL" "$@"
        as_root=$((as_root + 1))
    fi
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
        is_among "${LEAVE_OUT-}" "$case" && echo "$case left out" && continue
        began=$(date +%s)
        judge "${program##*/} $case" matches_the_kernel "$program" "$case"
        took=$(($(date +%s) - began))
        [ "$took" -lt 10 ] || echo "$case: $took s"
        if reason=$(grep '^skipped: ' "$out/kernel"); then
            echo "$case $reason"
            skipped=$((skipped + 1))
        fi
    done
    echo "${program##*/}: $(($(date +%s) - start)) s"
done
judge storm survives_a_storm "suite-$$" 3>&1

rm -r "$out"
[ -z "${ROOT_TOOL-}" ] || echo "$as_root cases needed root"
echo "$2: $((passed - skipped)) passed, $skipped skipped, $failed failed"
[ "$failed" = 0 ] && [ "$passed" -gt 1 ]
