//! The memory that queues take and give back, in a store of the size that Docker gives.

use shim_tests::{CProgram, Namespace, Supervise};

/// The heap keeps up to 6 MiB that is free, and the tables take a little.
const SLACK: u32 = 8;

/// Runs a role of `c-tests/msg-backlog.c` and then `sysvshim check`. Returns the mebibytes that
/// the role printed.
fn mebibytes(role: &str) -> u32 {
    let script = format!(
        r#"unset LD_PRELOAD SYSVSHIM_NAMESPACE
        mount -t tmpfs -o size=64m none /dev/shm
        "$1" run --namespace test -- "$2" {role}
        "$1" check test"#
    );
    let namespace = Namespace::new();
    let mut command = namespace.preload("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-ec", &script, "sh"]);
    command.arg(namespace.tool()).arg(CProgram::new("msg-backlog").path());
    command.finish().success().lines().next().unwrap().parse().unwrap()
}

#[test]
fn a_queue_can_use_most_of_its_store() {
    for size in [1000, 8192, 33_000, 200_000] {
        let queued = mebibytes(&format!("fill_the_store {size}"));
        assert!(queued >= 60, "only {queued} MiB in messages of {size} bytes");
    }
}

#[test]
fn a_received_backlog_gives_its_memory_back_whichever_messages_stay() {
    for (stride, first) in [(40_960, 0), (40_960, 40_959), (100, 7)] {
        let used = mebibytes(&format!("leave_a_few {stride} {first}"));
        assert!(used <= SLACK, "{used} MiB with one message in {stride}, from {first} on");
    }
}

#[test]
fn messages_that_stay_do_not_keep_the_memory_of_those_that_pass_them() {
    assert!(mebibytes("flow_past_stragglers") <= 1);
}

/// Up to 128 empty queues keep a ring, which is 16 KiB for the smaller of these messages.
#[test]
fn emptied_queues_give_their_rings_back() {
    for (queues, size) in [(3000, 8192), (250, 200_000)] {
        let used = mebibytes(&format!("drain_many_queues {queues} {size}"));
        assert!(used <= SLACK + 2 + queues / 1024, "{used} MiB for {queues} empty queues");
    }
}
