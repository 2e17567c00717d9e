//! Where things are stored, in the small and partial file systems that containers have.

use shim_tests::{CProgram, Namespace, Outcome, Supervise, needs};

/// Runs a script with Docker's /dev/shm, and a /var/tmp of `overflow_size`. /tmp has no room. In
/// it, `play` runs a part of `c-tests/storage.c` in the namespace `test`.
fn in_container(overflow_size: &str, script: &str) -> Outcome {
    const SET_UP: &str = r#"
        mount -t tmpfs -o size=64m,noexec none /dev/shm
        mount -t tmpfs -o "size=$1" none /var/tmp
        mount --rbind /tmp /tmp
        mount -o remount,bind,ro /tmp
        tool=$2 program=$3
        play() { "$tool" run --namespace test -- "$program" "$@"; }
        unset LD_PRELOAD SYSVSHIM_NAMESPACE
    "#;
    let namespace = Namespace::new();
    let mut command = namespace.preload("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-ec", &format!("{SET_UP}{script}"), "sh"]);
    command.arg(overflow_size).arg(namespace.tool()).arg(CProgram::new("storage").path()).finish()
}

const CHECK: &str = r#"; "$tool" check test >/dev/null"#;

/// The mebibytes in use in /dev/shm and /var/tmp, as printed for `moment`.
#[track_caller]
fn use_at(output: &str, moment: &str) -> (u32, u32) {
    let figures = output.lines().find_map(|line| line.strip_prefix(moment)?.strip_prefix(": "));
    let (store, overflow) = figures.and_then(|it| it.split_once(' ')).expect(output);
    (store.parse().unwrap(), overflow.parse().unwrap())
}

#[track_caller]
fn assert_one_line(outcome: &Outcome, parts: &[&str]) {
    let has_all = parts.iter().all(|part| outcome.stderr.contains(part));
    assert!(outcome.stderr.lines().count() == 1 && has_all, "{outcome}");
}

#[test]
fn a_segment_larger_than_the_store_overflows() {
    let output = in_container("1g", &format!("play fill_and_remove 1 256{CHECK}")).success();
    let moments = ["attached", "touched", "removed"].map(|moment| use_at(&output, moment));
    assert_eq!(moments, [(0, 256), (0, 256), (0, 0)]);
}

#[test]
fn segments_that_together_outgrow_the_store_overflow() {
    let output = in_container("1g", &format!("play fill_and_keep 6 25{CHECK}")).success();
    assert_eq!(use_at(&output, "touched"), (25, 125));
}

#[test]
fn the_overflow_is_private_and_goes_with_its_namespace() {
    let script = r#"
        play fill_and_keep 1 70 >/dev/null
        stat -c %a /var/tmp/sysvshim-overflow-*
        "$tool" remove test >/dev/null
        "$tool" run --private -- "$program" fill_and_keep 1 70 >/dev/null
        for _ in $(seq 600); do [ "$(find /var/tmp /dev/shm -type f)" ] || break; sleep 0.1; done
        find /var/tmp -type f"#;
    assert_eq!(in_container("1g", script).success(), "711\n");
}

#[test]
fn with_no_room_anywhere_shmget_fails_and_says_what_to_do() {
    let outcome = in_container("32m", &format!("play fill_and_keep 9 25{CHECK}"));
    assert!(outcome.success().starts_with("3 created, then ENOMEM\n"), "{outcome}");
    assert_one_line(&outcome, &["26214400 bytes", "file system at /dev/shm,", "--store"]);
}

#[test]
fn a_large_store_gives_a_segment_only_the_pages_that_are_touched() {
    let script = format!("export SYSVSHIM_STORE=/var/tmp; play fill_and_remove 1 64{CHECK}");
    let output = in_container("2g", &script).success();
    let moments = ["attached", "touched", "removed"].map(|moment| use_at(&output, moment));
    assert_eq!(moments, [(0, 0), (0, 64), (0, 0)]);
}

#[test]
fn with_no_other_place_segments_take_the_whole_store() {
    let output = in_container("4k", "play touch_each_before_the_next").success();
    assert!(output.starts_with("6 created\n"), "{output}");
}

#[test]
fn racing_creators_never_overcommit_the_store() {
    in_container("4k", &format!("play race_for_room{CHECK}")).success();
}

#[test]
fn shm_noreserve_sets_nothing_aside() {
    assert_eq!(in_container("4k", &format!("play reserve_nothing{CHECK}")).stderr, "");
}

#[test]
fn the_room_of_a_killed_holder_serves_the_next_segment() {
    in_container("4k", &format!("play take_the_room_of_the_dead{CHECK}")).success();
}

#[test]
fn a_process_that_cannot_see_the_overflow_is_told_so() {
    let script = "play fill_and_keep 1 70 >/dev/null; mount -t tmpfs none /var/tmp";
    let outcome = in_container("1g", &format!("{script}; play attach_the_first"));
    assert!(outcome.success().starts_with("EACCES\n"), "{outcome}");
    assert_one_line(&outcome, &["cannot see it", "/var/tmp"]);
}

#[test]
fn a_store_that_fills_up_before_the_first_shmat_loses_nothing() {
    let script = "
        mount --options-mode=ignore -o remount,noexec,size=2g /dev/shm
        play create_an_executable >/dev/null
        allow() { mount --options-mode=ignore -o remount,noexec,nr_inodes=$1 /dev/shm; }
        allow $(df --output=iused /dev/shm | tail -n 1)
        play attach_the_first
        allow 1000
        play attach_the_first";
    let outcome = in_container("1g", &format!("{script}{CHECK}"));
    assert_eq!(outcome.success(), "ENOMEM\n0 checks\nattached\n0 checks\n");
    assert_one_line(&outcome, &["no space left"]);
}

#[test]
fn a_segment_is_executable_if_any_place_allows_that() {
    let play = format!("play attach_the_first {}", libc::SHM_EXEC);
    let script = format!(
        "play create_an_executable >/dev/null
        mount -o remount,bind,noexec /var/tmp; {play}
        mount -o remount,bind,exec /var/tmp; {play}{CHECK}"
    );
    let outcome = in_container("1g", &script);
    assert_eq!(outcome.success(), "EPERM\n0 checks\nattached\n0 checks\n");
    assert_one_line(&outcome, &["noexec", "--store"]);
}

#[test]
fn every_command_honours_the_store() {
    let script = r#"
        "$tool" run --store /var/tmp --namespace test -- "$program" create_an_executable >/dev/null
        "$tool" run --store /var/tmp --private -- "$program" create_an_executable >/dev/null
        export SYSVSHIM_STORE=/var/tmp
        "$tool" list | grep -c test
        "$tool" status test | grep -c '^/var/tmp/.* 1 segment'
        "$tool" check test >/dev/null
        "$tool" remove test >/dev/null
        find /dev/shm -mindepth 1
        find /var/tmp -name test"#;
    assert_eq!(in_container("1g", script).success(), "1\n1\n");
}

#[test]
fn a_child_that_cannot_see_its_namespace_fails_and_creates_nothing() {
    let script = r#"
        play create_an_executable >/dev/null
        "$tool" run --namespace test -- sh -c \
            'mount -t tmpfs none /dev/shm; "$0" attach_the_first; find /dev/shm /var/tmp -mindepth 1' "$program""#;
    let outcome = in_container("1g", script);
    assert_eq!(outcome.success(), "EACCES\n0 checks\n");
    assert_one_line(&outcome, &["cannot reach it", "--store"]);
}

#[test]
fn a_file_that_a_chrooted_process_cannot_delete_goes_with_anothers_call() {
    let output = in_container("1g", &format!("play remove_from_inside_a_chroot{CHECK}")).success();
    assert_eq!(use_at(&output, "removed"), (20, 0));
    assert_eq!(use_at(&output, "after a call from outside"), (0, 0));
}

#[test]
fn no_file_keeps_the_bytes_of_a_removed_segment() {
    let script = "play write_a_secret_and_remove_it >/dev/null
        find /dev/shm -name 'segment.*' -exec cat {} + | tr -d '\\0'";
    assert_eq!(in_container("1g", script).success(), "");
}

fn in_a_large_store(part: &str) -> String {
    in_container("1g", &format!("export SYSVSHIM_STORE=/var/tmp; play {part}{CHECK}")).success()
}

#[test]
fn drained_messages_give_their_memory_back() {
    let output = in_a_large_store("drain_125_mib");
    assert!(use_at(&output, "full").1 >= 125 && use_at(&output, "left").1 < 16, "{output}");
}

#[test]
fn callers_of_setall_keep_no_large_buffers() {
    let output = in_a_large_store("set_all_from_100_processes");
    assert!(use_at(&output, "left").1 < 16, "{output}");
}

#[test]
fn locking_memory_does_not_bring_a_past_peak_back() {
    shim_tests::skip_unless!(shim_tests::is_root(), "needs root");
    let output = in_a_large_store("lock_memory_after_a_peak");
    assert!(use_at(&output, "locked").1 < 16, "{output}");
}

/// The names of the system calls that a part's first process makes.
fn system_calls(arguments: &[&str]) -> Vec<String> {
    let namespace = Namespace::new();
    let mut strace = namespace.preload("strace");
    let outcome = strace.arg(CProgram::new("storage").path()).args(arguments).finish();
    outcome.success();
    outcome.stderr.lines().filter_map(|line| Some(line.split_once('(')?.0.to_owned())).collect()
}

#[test]
fn small_segments_share_one_file() {
    needs!("strace");
    let calls = system_calls(&["cycle", "100"]);
    let count = |name| calls.iter().filter(|it| *it == name).count();
    // Trying the store deletes its scratch file before and after.
    assert_eq!((count("fallocate"), count("unlinkat")), (100, 2));
}

#[test]
fn many_attachments_of_one_file_take_no_lock_each() {
    needs!("strace");
    let locks =
        |times| system_calls(&["attach_often", times]).iter().filter(|it| *it == "flock").count();
    assert_eq!(locks("100"), locks("1"));
}

#[test]
fn the_attachers_of_other_segments_cost_no_system_call() {
    needs!("strace");
    let calls = system_calls(&["work_beside_attachers"]);
    let between_markers = calls.rsplit(|name| name == "getppid").nth(1).unwrap();
    assert_eq!(between_markers, [] as [String; 0]);
}
