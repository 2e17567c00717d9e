# shellcheck shell=bash
# Sourced by each check, which then runs in a scratch directory and stops at its first failure.
# The checks know nothing of the shim: they pass on the kernel too, in a fresh IPC namespace.
set -euo pipefail
export LC_ALL=C

programs=$(realpath "$(dirname "$0")")
export programs
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
    echo "failed: $*" >&2
    [ ! -f log ] || tail -n 30 log >&2
    exit 1
}

# expect WHAT EXPECTED ACTUAL
expect() {
    [ "$3" = "$2" ] || fail "$1: expected '$2', got '$3'"
}

# expect_line PATTERN COMMAND...
expect_line() {
    local output
    output=$("${@:2}")
    grep -Eq "$1" <<<"$output" || fail "${*:2}: no line matches '$1' in: $output"
}

# eventually COMMAND...
eventually() {
    local deadline=$((SECONDS + 120))
    until "$@"; do
        [ $SECONDS -lt $deadline ] || fail "still false: $*"
        sleep 0.05
    done
}

# A prefix for commands that must not run as root.
unprivileged=(env)
if [ "$(id -u)" = 0 ]; then
    unprivileged+=(setpriv --reuid 65534 --regid 65534 --clear-groups)
    chown 65534:65534 .
fi
