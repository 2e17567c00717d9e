#!/bin/sh
# Turns the files that `make deb` staged in DIRECTORY/debian/sysvshim into a package beside
# DIRECTORY.
set -eu
umask 022
project=$(cd "$(dirname "$0")/.." && pwd)
cd "${1:?usage: build-deb.sh DIRECTORY}"

root=debian/sysvshim
tool=$root/usr/bin/sysvshim
library=$root/usr/lib/sysvshim/libsysvshim.so
documents=$root/usr/share/doc/sysvshim

strip --strip-unneeded "$tool" "$library"
gzip -9n "$root/usr/share/man/man1/sysvshim.1"
mkdir -p "$documents" "$root/DEBIAN"
install -m 644 "$project"/docs/*.md "$project"/docs/*.svg "$documents"
{
    echo 'sysvshim is offered under the Apache License 2.0, which is in'
    echo '/usr/share/common-licenses/Apache-2.0, or at your option under this licence:'
    echo
    cat "$project/LICENSE-MIT"
    echo
    echo 'LICENSE-crates has the licences of the crates that it contains.'
} >"$documents/copyright"
"$project/packaging/licences.sh" "$(rustc --print host-tuple)" >"$documents/LICENSE-crates"

# dpkg-shlibdeps runs only where this file exists.
: >debian/control
depends=$(dpkg-shlibdeps -O "$tool" "$library")
version=$("$tool" --version)

cat >"$root/DEBIAN/control" <<CONTROL
Package: sysvshim
Version: ${version#sysvshim }
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEBFULLNAME:-Local build} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du -sk "$root/usr" | cut -f 1)
Depends: ${depends#shlibs:Depends=}
Section: utils
Priority: optional
Description: System V IPC in user space
 A preloaded library that gives unmodified programs message queues, semaphores
 and shared memory without the kernel's System V calls, and a command that runs
 programs on it and looks inside its namespaces.
CONTROL

# `sysvshim enable` installs copies of its own. They go with the package, and follow its upgrades.
cat >"$root/DEBIAN/prerm" <<'SCRIPT'
#!/bin/sh
set -e
[ "$1" != remove ] || sysvshim disable >/dev/null
SCRIPT
cat >"$root/DEBIAN/postinst" <<'SCRIPT'
#!/bin/sh
set -e
if [ "$1" = configure ] && grep -qs '^/usr/local/lib/sysvshim/enabled/' /etc/ld.so.preload; then
    sysvshim enable >/dev/null
fi
SCRIPT
chmod 755 "$root/DEBIAN/prerm" "$root/DEBIAN/postinst"
dpkg-deb --root-owner-group --build "$root" ..
