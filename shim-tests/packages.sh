#!/bin/sh
# packages.sh missing NEED...    prints the packages of the needs that are not met
# packages.sh install NEED...    installs those, and fails if any is still missing afterwards
#
# A NEED is PROGRAM:PACKAGE, where PROGRAM may also be a pattern for a file's path.
set -u
PATH=$PATH:/usr/sbin:/sbin

is_present() {
    # shellcheck disable=SC2086 # The pattern is to be expanded.
    case $1 in
    /*) set -- $1 && [ -e "$1" ] ;;
    *) command -v "$1" >/dev/null ;;
    esac
}

missing() {
    for need; do is_present "${need%:*}" || echo "${need##*:}"; done | sort -u
}

apt_get() {
    set -- env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes "$@"
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install() {
    packages=$(missing "$@" | xargs)
    [ -n "$packages" ] || return 0
    echo "Installing Debian packages: $packages"
    if command -v apt-get >/dev/null && apt_get update; then
        # One by one, so that a package which this system lacks does not hold back the rest.
        for package in $packages; do apt_get install --no-install-recommends "$package"; done
    fi
    packages=$(missing "$@" | xargs)
    [ -n "$packages" ] || return 0
    echo "Could not install these Debian packages: $packages" >&2
    return 1
}

case ${1-} in
missing | install) "$@" ;;
*) echo "usage: $0 missing|install PROGRAM:PACKAGE..." >&2 && exit 2 ;;
esac
