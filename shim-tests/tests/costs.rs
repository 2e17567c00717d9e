//! What a namespace costs in memory, and a call in system calls.

use std::io::Write;
use std::process::{Command, Stdio};

use shim_tests::{CProgram, Namespace, Running, Supervise, needs, wait_until};

const KB: u64 = 1000;
const MIB: u64 = 1 << 20;

fn workload(namespace: &Namespace, arguments: &[&str]) -> Command {
    let mut command = namespace.preload(CProgram::new("workloads").path());
    command.args(arguments);
    command
}

/// The bytes that the namespace's files occupy.
fn footprint(namespace: &Namespace) -> u64 {
    let usage = Command::new("du").args(["-s", "-B1"]).arg(namespace.path()).finish().success();
    usage.split('\t').next().unwrap().parse().unwrap()
}

fn footprint_after(namespace: &Namespace, arguments: &[&str]) -> u64 {
    workload(namespace, arguments).finish().success();
    footprint(namespace)
}

#[test]
fn a_namespace_starts_under_1_mb() {
    let bytes = footprint_after(&Namespace::new(), &["use_everything"]);
    assert!((1..1000 * KB).contains(&bytes), "{bytes} bytes");
}

#[test]
fn an_empty_queue_takes_under_2_kb() {
    let each = footprint_after(&Namespace::new(), &["create_queues", "30000"]) / 30_000;
    assert!((1..2 * KB).contains(&each), "{each} bytes");
}

#[test]
fn a_queue_full_of_default_sized_messages_takes_under_64_kb() {
    for size in ["8192", "64"] {
        let namespace = Namespace::new();
        footprint_after(&namespace, &["create_queues", "1000"]);
        let each = footprint_after(&namespace, &["fill_queues", "1000", size]) / 1000;
        assert!((16 * KB..64 * KB).contains(&each), "{each} bytes with messages of {size}");
    }
}

fn hold_a_removed_segment(namespace: &Namespace) -> Running {
    let mut command = workload(namespace, &["hold_a_removed_segment", "32"]);
    let holder = command.stdin(Stdio::piped()).start();
    wait_until("the segment is held", || holder.stdout() == "holding\n" || holder.has_ended());
    let bytes = footprint(namespace);
    assert!((32 * MIB..40 * MIB).contains(&bytes), "{bytes} bytes; {}", holder.stderr());
    holder
}

#[test]
fn a_removed_segments_memory_returns_when_its_last_holder_lets_go() {
    for call in ["shmdt", "munmap", "exit", "_exit"] {
        let namespace = Namespace::new();
        let mut holder = hold_a_removed_segment(&namespace);
        holder.child.stdin.as_mut().unwrap().write_all(call.as_bytes()).unwrap();
        assert_eq!(holder.finish().stderr, "");
        assert!(footprint(&namespace) < MIB, "still held after {call}");
    }
}

#[test]
fn a_killed_holders_memory_returns_by_the_next_shm_call() {
    let namespace = Namespace::new();
    drop(hold_a_removed_segment(&namespace));
    assert!(footprint_after(&namespace, &["look_up_a_segment"]) < MIB);
}

/// The system calls of a whole process that repeats a workload, according to `strace -c`.
fn system_calls(role: &str, rounds: u32, more: &[&str]) -> u32 {
    let namespace = Namespace::new();
    let mut strace = namespace.preload("strace");
    strace.args(["-f", "-c", "-U", "calls,name"]).arg(CProgram::new("workloads").path());
    let outcome = strace.args([role, &rounds.to_string()]).args(more).finish();
    let checks: u32 = outcome.success().split(' ').next().unwrap().parse().unwrap();
    assert!(checks > rounds, "{outcome}");
    let total = outcome.stderr.lines().find_map(|line| line.strip_suffix(" total"));
    total.and_then(|calls| calls.trim().parse().ok()).unwrap_or_else(|| panic!("{outcome}"))
}

/// Those of `rounds` more than the first.
fn system_calls_of_rounds(role: &str, rounds: u32, more: &[&str]) -> u32 {
    system_calls(role, 1 + rounds, more) - system_calls(role, 1, more)
}

#[test]
fn a_million_uncontended_sends_and_receives_make_no_system_call() {
    needs!("strace");
    assert_eq!(system_calls_of_rounds("send_and_receive", 1_000_000, &[]), 0);
}

#[test]
fn a_million_uncontended_undo_operations_make_no_system_call() {
    needs!("strace");
    assert_eq!(system_calls_of_rounds("lock_and_unlock", 1_000_000, &[]), 0);
}

#[test]
fn a_wrapped_function_does_no_more_work_after_dlopen() {
    needs!("strace");
    let [before, after] = ["0", "1"].map(|it| system_calls_of_rounds("open_listings", 10, &[it]));
    assert!(before >= 20 && after == before, "{before} system calls before, and {after} after");
}

#[test]
fn a_mapping_that_cannot_grow_in_place_is_joined_by_a_few_more() {
    let namespace = Namespace::new();
    let output = workload(&namespace, &["grow_with_no_room_to_spread"]).finish().success();
    let mappings: u32 = output.lines().next().unwrap().parse().unwrap();
    assert!((3..10).contains(&mappings), "{mappings} mappings");
    namespace.check().finish().success();
}
