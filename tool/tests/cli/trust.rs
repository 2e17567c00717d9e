//! Every path, variable and file that another user controls. The uids here belong to nobody.

use std::fs;
use std::io::Read;

use shim_tests::{Fixture, Namespace, Supervise, compile_with, library, needs};

use crate::machine::{KEYED, assert_printed, machine};
use crate::support::{Store, about, holder, json, state_file};

#[test]
fn a_privileged_program_neither_obeys_nor_passes_on_a_variable() {
    let library = library();
    let search = format!("-L{}", library.parent().unwrap().display());
    let linked =
        compile_with(KEYED, &[&search, "-Wl,--no-as-needed,-rpath,/var/cache", "-lsysvshim"]);
    let outcome = machine!().with("linked", &linked).run(
        r#"install -m 4755 "$(which linked)" setuid
        install -m 2755 -g 61009 "$(which linked)" setgid
        mkdir -m 770 closed && chgrp 61009 closed
        cp "$LIBRARY" /var/cache
        export SYSVSHIM_TRACE=$PWD/closed/trace SYSVSHIM_NAMESPACE=$PWD/closed/namespace
        export SYSVSHIM_STORE=$PWD/closed SYSVSHIM_ONLY=sem SYSVSHIM_FUTURE=1 KEPT=yes
        as 61001 ./setuid make 7 become 0 run 'echo $KEPT; ! env | grep SYSVSHIM_'
        as 61001 ./setgid make 8 >/dev/null
        ls closed; ls /dev/shm/sysvshim-0; kernel_is_unused"#,
    );
    assert_printed(&outcome, "0 yes default", &[]);
}

#[test]
fn a_strangers_library_is_passed_over_wherever_the_tool_looks() {
    let outcome = machine!().run(
        r#"mount -t tmpfs empty /usr/local
        install -D "$LIBRARY" /usr/local/lib/sysvshim/libsysvshim.so
        mkdir -m 1777 public && cp "$(which sysvshim)" public
        install -m 666 "$LIBRARY" writable.so
        for plant in "cp $LIBRARY public" "ln -s $LIBRARY public" "mkfifo public/libsysvshim.so" \
            "install -D $LIBRARY lib/sysvshim/libsysvshim.so"; do
            as 61001 $plant
            public/sysvshim library
            rm -rf lib public/libsysvshim.so
        done | uniq
        mv writable.so public/libsysvshim.so && public/sysvshim library"#,
    );
    let installed = "/usr/local/lib/sysvshim/libsysvshim.so";
    assert_printed(&outcome, &format!("{installed} {installed}"), &[]);
}

#[test]
fn a_library_that_another_user_could_replace_later_is_copied_out_of_their_reach() {
    let outcome = machine!().run(
        r#"for spoil in "chown -R 61001" "chmod 777" "chmod 775" "chmod 700"; do
            mkdir build && cp "$(which sysvshim)" "$LIBRARY" build && $spoil build
            build/sysvshim library | cut -d / -f 1-4
            rm -r build
        done | uniq -c"#,
    );
    assert_printed(&outcome, "4 /var/cache/sysvshim-library-0", &[]);
}

#[test]
fn a_users_copy_goes_under_their_home_or_else_survives_systemds_cleaning() {
    needs!("systemd-tmpfiles");
    let outcome = machine!().run(
        r#"mkdir 'my build' && cp "$(which sysvshim)" "$LIBRARY" 'my build'
        install -d -o 61001 -m 700 home home/.cache
        HOME=$PWD/home as 61001 'my build/sysvshim' library | grep -c "^$PWD/home/.cache/"
        copy=$(as 61001 'my build/sysvshim' library)
        touch /var/tmp/litter
        echo 'q /var/tmp 1777 root root 0' | systemd-tmpfiles --clean -
        ls /var/tmp; cmp "$copy" "$LIBRARY""#,
    );
    assert_printed(&outcome, "1 sysvshim-library-61001", &[]);
}

#[test]
fn with_no_place_for_a_copy_the_installed_library_is_used() {
    let outcome = machine!().run(
        r#"mount -t tmpfs empty /usr/local
        mkdir '/usr/local/my build' && cp "$(which sysvshim)" "$LIBRARY" '/usr/local/my build'
        cd /usr/local; mount -t tmpfs -o noexec empty /tmp
        for place in /var/cache /var/tmp /dev/shm; do mount -o remount,ro $place; done
        'my build/sysvshim' library || install -D 'my build/libsysvshim.so' -t lib/sysvshim
        'my build/sysvshim' library"#,
    );
    assert_printed(&outcome, "/usr/local/lib/sysvshim/libsysvshim.so", &["no place for a copy"]);
}

#[test]
fn a_printed_ticket_lets_no_other_user_in_unless_its_owner_can_change_user() {
    let outcome = machine!().run(
        r#"borrow() { as 61002 env $(grep -E '^(SYSVSHIM_|LD_PRELOAD)' printed) keyed find 7; }
        as 61001 sysvshim run -- sh -c 'keyed make 7; env >printed'
        borrow
        # That is the mode that the earlier format gave it.
        chmod 711 /dev/shm/sysvshim-61001/default/store
        as 61001 sysvshim run -- true; borrow
        rm printed; as 61001 unshare --map-root-user sysvshim run -n inside -- env >printed; borrow
        rm printed; sysvshim run -n roots -- sh -c 'keyed make 7; env >printed'
        borrow"#,
    );
    assert_printed(&outcome, "0 EACCES EACCES EACCES 0 0", &["cannot reach"; 3]);
}

#[test]
fn a_namespace_that_a_stranger_rebuilt_from_a_printed_ticket_is_refused() {
    let outcome = machine!().run(
        r#"as 61001 sysvshim run -- env | grep -E '^(SYSVSHIM_|LD_PRELOAD)' >printed
        chown -R 61002 /dev/shm/sysvshim-61001; chmod -R a+rX /dev/shm/sysvshim-61001
        as 61001 env $(<printed) keyed make 7"#,
    );
    assert_printed(&outcome, "EACCES", &["another owner"]);
}

#[test]
fn a_strangers_tmpdir_is_not_used_as_a_store() {
    let outcome = machine!().run(
        r#"chmod 755 /dev/shm; mount -t tmpfs empty /mnt
        cp "$LIBRARY" "$(which keyed)" /mnt; cd /mnt; mount -t tmpfs -o ro empty /tmp
        as 61002 mkdir -m 777 planted
        as 61001 env TMPDIR=/mnt/planted LD_PRELOAD=/mnt/libsysvshim.so ./keyed make 7; ls planted"#,
    );
    assert_printed(&outcome, "EACCES", &["another owner"]);
}

#[test]
fn a_trace_follows_no_strangers_link_and_waits_for_no_fifo() {
    let outcome = machine!().run(
        r#"mkdir -m 700 closed; as 61001 ln -s closed/file link; as 61001 mkfifo fifo
        for file in link fifo; do
            sysvshim run --trace=$file -- true || echo $?
            SYSVSHIM_TRACE=$PWD/$file sysvshim run -- keyed find 7
        done
        ls closed
        ln -s closed/file own; sysvshim run --trace=own -- keyed find 7; grep -c msgget closed/file"#,
    );
    assert_printed(&outcome, "125 ENOENT 125 ENOENT ENOENT 1", &["cannot trace to"; 4]);
}

#[test]
fn list_and_status_leave_an_older_format_alone_and_check_migrates_it() {
    let (store, fixture) = (Store::new(), Fixture::named("format-1"));
    store.sysvshim(&["run", "true"]).finish().success();
    let default = store.listed("default").unwrap();
    let directory =
        std::path::Path::new(default["directory"].as_str().unwrap()).with_file_name("old");
    fixture.copy_to(&directory);
    let look = || json(&mut store.sysvshim(&["status", "--json", "old"]));

    assert_ne!(store.listed("old").unwrap()["queues"].as_u64().unwrap(), 0);
    store.sysvshim(&["list", "--all"]).finish().success();
    let before = look();
    assert!(before["format"] == 1 && fixture.is_untouched_in(&directory));
    store.sysvshim(&["check", "old"]).finish().success();
    assert!(look()["format"] != 1 && look()["queues"] == before["queues"]);
}

#[test]
fn status_changes_no_byte_even_where_a_death_is_still_to_be_cleared_up() {
    let namespace = Namespace::new();
    drop(holder(&namespace));
    let contents = || {
        let (file, mut start) = (fs::File::open(state_file(&namespace.path())), Vec::new());
        file.unwrap().take(4 << 20).read_to_end(&mut start).unwrap();
        (start, state_file(&namespace.path()).parent().unwrap().read_dir().unwrap().count())
    };
    let before = contents();
    assert!(about(&namespace, &["status"]).finish().success().contains("1 semaphore set"));
    assert!(contents() == before, "the namespace was changed");
}

#[test]
fn roots_look_outlasts_an_owner_who_locks_truncates_stops_and_kills() {
    let outcome = machine!().run(
        r#"as 61001 sysvshim run -- keyed make 7
        state=$(echo /dev/shm/sysvshim-61001/default/store/*/state)
        as 61001 flock "$state" sh -c ': >locked; sleep 99' &
        await locked; sysvshim list --all --json | grep -o '"in_use":true'
        cp "$state" whole
        as 61001 sh -c "while :; do cp whole $state; : >$state; done" &
        for signal in STOP KILL; do
            as 61001 bash -c "while :; do kill -$signal \$((\$(</proc/sys/kernel/ns_last_pid))); done" 2>/dev/null &
            for round in $(seq 20); do sysvshim list --all >/dev/null 2>&1; done
        done
        echo survived"#,
    );
    assert_eq!(outcome.success(), "0\n\"in_use\":true\nsurvived\n");
}

#[test]
fn roots_look_has_the_owners_groups_and_not_the_directorys() {
    let outcome = machine!().run(
        r#"echo 'owner:x:61001:61001::/:/bin/sh' >passwd; echo 'club:x:61008:owner' >group
        mount --bind passwd /etc/passwd; mount --bind group /etc/group
        as 61001 sysvshim run -- true
        directory=/dev/shm/sysvshim-61001/default; state=$(echo $directory/store/*/state)
        chgrp 61009 $directory; chmod 660 $state
        for group in 61008 61009; do
            chown 0:$group $state
            sysvshim status $directory >/dev/null && echo read || echo refused
        done"#,
    );
    assert_printed(&outcome, "read refused", &["permission denied"]);
}
