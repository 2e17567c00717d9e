//! Users keep default namespaces of their own, but never split in silence. The uids belong to nobody.

use crate::machine::{assert_printed, machine};

#[test]
fn a_key_of_another_users_default_is_refused_until_it_is_removed() {
    let outcome = machine!().run(
        r#"as 61001 sysvshim run keyed make 7 set 8 segment 9
        as 61002 sysvshim run keyed make 7 find 7 set 8 segment 9
        LD_PRELOAD=$LIBRARY keyed make 7
        # The three mechanisms have keys of their own.
        as 61002 sysvshim run keyed make 8 find 9 set 7
        as 61001 sysvshim run keyed remove 7
        as 61002 sysvshim run keyed make 7
        as 61001 sysvshim remove default
        as 61002 sysvshim run keyed set 8 segment 9; kernel_is_unused"#,
    );
    let printed = "0 0 0 EACCES EACCES EACCES EACCES EACCES 0 ENOENT 0 0 1 1 0";
    assert_printed(&outcome, printed, &["key 0x00000007 is in use in another default"; 2]);
}

#[test]
fn a_namespace_that_is_named_is_never_refused_and_hinders_nobody() {
    let outcome = machine!().run(
        r#"as 61001 sysvshim run keyed make 7
        for choice in "-n default" "-n other" --private; do as 61002 sysvshim run $choice keyed make 7; done
        as 61003 env LD_PRELOAD=$LIBRARY SYSVSHIM_NAMESPACE=default keyed make 7
        as 61002 sysvshim run -n other keyed make 8; as 61001 sysvshim run keyed make 8"#,
    );
    assert_printed(&outcome, "0 0 0 0 0 1 1", &[]);
}

#[test]
fn of_users_who_race_for_a_key_at_most_one_gets_it() {
    let outcome = machine!().run(
        r#"for user in 61001 61002; do as $user sysvshim run true; done
        for user in 61001 61002; do
            as $user sysvshim run keyed $(seq -f 'make %g' 500) >made.$user 2>/dev/null &
        done; wait
        paste made.* | awk '$1 != "EACCES" && $2 != "EACCES"' | wc -l; cat made.* | grep -qx 0"#,
    );
    assert_printed(&outcome, "0", &[]);
}

#[test]
fn a_strangers_list_can_neither_hang_nor_crash_a_call() {
    let outcome = machine!().run(
        r#"as 61002 mkdir -p /dev/shm/sysvshim-61002/default; keys=/dev/shm/sysvshim-61002/default/keys
        for plant in mkfifo mkdir "ln -s /dev/zero" "truncate -s 1T" "cp /etc/passwd"; do
            as 61002 $plant $keys; sysvshim run keyed make 7 remove 7 | tail -n 1; rm -r $keys
        done"#,
    );
    assert_printed(&outcome, "0 0 0 0 0", &[]);
}

#[test]
fn run_puts_a_list_right_that_is_missing_or_stale() {
    let outcome = machine!().run(
        r#"keys=/dev/shm/sysvshim-61001/default/keys
        as 61001 sysvshim run keyed make 7; cp $keys stale; rm $keys
        as 61001 sysvshim run true; sysvshim run keyed find 7
        as 61001 sysvshim run keyed remove 7; cat stale >$keys
        as 61001 sysvshim run true; sysvshim run keyed find 7"#,
    );
    assert_printed(&outcome, "0 EACCES 0 ENOENT", &["sysvshim-61001/default"]);
}

#[test]
fn a_user_with_objects_or_processes_in_roots_default_is_told() {
    let outcome = machine!().run(
        r#"sysvshim run keyed become 61001 make 0
        as 61001 sysvshim run keyed find 8 || echo $?
        as 61001 env LD_PRELOAD=$LIBRARY keyed find 8
        as 61001 sysvshim run -n default keyed find 8; as 61002 sysvshim run keyed find 8
        sysvshim run ipcrm -q 0; as 61001 sysvshim run keyed find 8
        sysvshim run keyed find 7 become 61001 run ': >up; until [ -e done ]; do sleep 0.02; done' &
        await up; as 61001 sysvshim run keyed find 8
        : >done; wait; as 61001 sysvshim run keyed find 8"#,
    );
    let said =
        ["has objects in root's default", "has objects in root's default", "is running on root's"];
    assert_printed(&outcome, "0 125 EACCES ENOENT ENOENT ENOENT ENOENT ENOENT ENOENT", &said);
}

#[test]
fn plain_preloading_keeps_children_and_workers_with_their_parent() {
    let outcome = machine!().run(
        r#"export LD_PRELOAD=$LIBRARY; keyed=$(which keyed)
        keyed become 61001 make 7 run "env -i $keyed make 8"
        keyed find 7 find 8
        SYSVSHIM_NAMESPACE=other env -i $keyed make 9; SYSVSHIM_NAMESPACE=other keyed find 9
        kernel_is_unused
        env LD_PRELOAD= SYSVSHIM_TICKET= keyed make 7; ! kernel_is_unused"#,
    );
    assert_printed(&outcome, "0 1 0 1 0 0 0", &[]);
}

#[test]
fn a_child_that_loses_tmpdir_stays_on_a_namespace_that_is_under_it() {
    let outcome = machine!().run(
        r#"mount -t tmpfs empty /mnt; cp "$LIBRARY" "$(which keyed)" /mnt; cd /mnt
        mount -o remount,ro /dev/shm; mount -t tmpfs -o ro empty /tmp
        export TMPDIR=/mnt LD_PRELOAD=/mnt/libsysvshim.so; env -i ./keyed make 7; ./keyed find 7"#,
    );
    assert_printed(&outcome, "0 0", &[]);
}

#[test]
fn an_object_made_in_a_user_namespace_belongs_to_its_real_owner() {
    let script = |on: &str| {
        format!(
            r#"as 61001 {on} sh -ec 'unshare --map-root-user keyed make 7 owner 7
                keyed owner 7 make 8; unshare --map-user 5 --map-group 6 keyed owner 8; keyed remove 7'
            as 61001 unshare --map-root-user {on} keyed make 9 owner 9; as 61001 {on} keyed owner 9"#
        )
    };
    let expected = "0 0:0 61001:61001 1 5:6 0 2 0:0 61001:61001";
    for on in ["", "sysvshim run", "env LD_PRELOAD=$LIBRARY"] {
        assert_printed(&machine!().run(&script(on)), expected, &[]);
    }
}

#[test]
fn calls_are_refused_after_entering_an_unknown_ipc_namespace() {
    let outcome = machine!().run(
        r#"unshare --ipc sh -c ': >up; exec sleep 99' & await up
        sysvshim run sh -ec "keyed make 7; nsenter --ipc -t $! keyed remove 7 make 8
            nsenter --ipc -t 1 keyed find 7; nsenter --ipc -t $! sysvshim run -n default keyed find 7""#,
    );
    assert_printed(&outcome, "0 EACCES EACCES 0 0", &["entered another IPC namespace"]);
}

#[test]
fn a_new_namespace_starts_with_the_limits_that_the_kernel_has_had_raised() {
    let outcome = machine!().run(
        r#"cd /proc/sys/kernel; echo 65536 >msgmax; echo 100 >msgmnb; echo 64000 5 1000 10 >sem
        sysvshim run cat msgmax msgmnb sem; echo 99999 >msgmax
        sysvshim run sh -c 'cat msgmax; unshare --ipc cat msgmax'
        sysvshim run --private --set 'msgmnb = 1m' cat msgmax msgmnb"#,
    );
    assert_printed(
        &outcome,
        "65536 16384 64000 1024000000 1000 32000 65536 8192 99999 1048576",
        &[],
    );
}

#[test]
fn a_relative_path_and_a_groups_name_are_understood() {
    let outcome = machine!().run(
        r#"sysvshim run -n ./ipc keyed make 7; sysvshim run -n "$PWD/ipc" keyed find 7
        SYSVSHIM_GROUP=daemon SYSVSHIM_NAMESPACE=$PWD/shared LD_PRELOAD=$LIBRARY keyed make 7
        stat -c %G shared/store"#,
    );
    assert_printed(&outcome, "0 0 0 daemon", &[]);
}
