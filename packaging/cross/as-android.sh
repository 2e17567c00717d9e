#!/bin/sh
# The part of test-android.sh that runs inside the machine. It gives an app the directories
# that Termux has, and then runs the tests as that app. The cases that need root run as
# root, under the same filter.
set -eu
app=10000
package=/data/data/com.termux
export HOME=$package/files/home TMPDIR=$package/files/usr/tmp
mkdir -p "$HOME" "$TMPDIR"
mkdir -m 1777 /roots-tmp
cp -r /sysvshim "$HOME"
chown -R $app:$app $package
chmod -R 700 $package
chown 1000:1000 /data /data/data
chmod 771 /data /data/data

# write_tool PATH UID TMPDIR ARCHIVE
write_tool() {
    printf '#!/bin/sh\nTMPDIR=%s exec old-system android -u %s %s "$@"\n' "$3" "$2" "$4/sysvshim" >"$1"
    chmod +x "$1"
}
tool=/bin/as-app
write_tool $tool $app "$TMPDIR" "$HOME"/sysvshim
write_tool /bin/as-root 0 /roots-tmp /sysvshim

failed=0
fail() { echo "FAILED $*" && failed=1; }

echo 'Each program is started with the library that its loader accepts.'
for pair in bionic:bionic bionic:glibc bionic:musl glibc:bionic musl:bionic; do
    parent=/tests/${pair%:*} child=/tests/${pair#*:}
    case $pair in *:bionic) library=libsysvshim-android.so ;; *) library=libsysvshim.so ;; esac
    PATH=$child:$PATH $tool run -- "$parent/starter" start "$child/starter" >/out 2>&1 &&
        [ "$(grep -c "^\[[^: ]*/$library]\$" /out)" = 10 ] && [ "$(wc -l </out)" = 10 ] && continue
    fail "$pair: $(cat /out)"
done

echo 'With no option, bionic shares a namespace with glibc, musl and a supervised program.'
for pair in bionic:glibc musl:bionic bionic:static static:bionic; do
    timeout -s KILL 120 $tool run -- "/tests/${pair#*:}/peers" follow &
    outcome=$(timeout -s KILL 120 $tool run -- "/tests/${pair%:*}/peers" lead 2>&1) || true
    wait
    [ "$outcome" = '13 checks' ] && $tool check default && $tool remove --force default && continue
    fail "$pair: $outcome"
done

# Some of the cases that need root also need this, which the app cannot write in.
mkdir -m 755 /tmp
export NEED_ROOT='unshare children_count_after_chroot a_chrooted_process_takes_nobody_for_dead
    queues_and_sets_grow_after_chroot a_write_through_a_link_of_another_name_sets_the_same_limit
    a_write_takes_effect_although_a_chrooted_process_calls_while_the_file_is_open'
ROOT_TOOL=/bin/as-root /suite.sh $tool /tests/bionic || failed=1
exit $failed
