//! The library and the tool on Linux 3.10, under Android's filter, and in roots that lack the usual
//! files. A filter stands in for the old kernel; `c-tests/old-system.c` says what it refuses.

use std::path::Path;
use std::process::Command;

use shim_tests::{CProgram, Namespace, Supervise, compile, is_root, on_kernel, skip_unless};

const SYSTEMS: [&str; 2] = ["linux-3.10", "android"];

/// The tool with these arguments, on such a system.
fn tool_on(system: &str, namespace: &Namespace, arguments: &[&str]) -> Command {
    let mut command = on_kernel(compile("c-tests/old-system.c"));
    command.arg(system).arg(namespace.tool()).args(arguments);
    command.env("SYSVSHIM_NAMESPACE", namespace.path());
    command
}

/// Compares the cases of a C test, run on the shim as on Linux 3.10, with today's kernel.
fn assert_passes(file: &str) {
    let program = CProgram::new(file);
    let mut cases = program.cases();
    // This case calls `clone3` itself.
    cases.retain(|case| case != "a_reused_pid_is_not_taken_for_the_holder");
    program.assert_match_linux(&cases, |namespace: &Namespace, program: &Path| {
        let mut command = tool_on("linux-3.10", namespace, &["run", "--"]);
        command.arg(program);
        command
    });
}

#[test]
fn waiting_undo_and_segments_work_on_linux_3_10() {
    for file in ["msg-blocking", "sem-undo", "shm-lifetime"] {
        assert_passes(file);
    }
}

#[test]
fn the_proc_files_work_without_memfd_create() {
    for file in ["listings", "sysctls"] {
        assert_passes(file);
    }
}

#[test]
fn what_androids_programs_do_works_here_too() {
    CProgram::new("android")
        .assert_all_match_linux(|namespace, program| namespace.preload(program));
}

#[test]
fn every_command_works_where_new_system_calls_fail_or_are_trapped() {
    let peers = compile("c-tests/peers.c");
    for system in SYSTEMS {
        let namespace = Namespace::new();
        let (path, peers) = (namespace.path(), peers.to_str().unwrap());
        let tool = |arguments: &[&str]| tool_on(system, &namespace, arguments);
        let follower = tool(&["run", "--", peers, "follow"]).start();
        assert_eq!(tool(&["run", "--", peers, "lead"]).finish().success(), "13 checks\n");
        assert_eq!(follower.finish().stderr, "");

        let listing = tool(&["run", "--", "grep", ".", "/proc/sysvipc/msg"]).finish().success();
        assert_eq!(listing.lines().count(), 2, "{listing}");
        assert!(tool(&["status"]).finish().success().contains("0x00005eed"));
        assert!(
            tool(&["run", "--private", "--", "ipcmk", "-Q"]).finish().success().contains("id: 0")
        );
        for command in ["list", "check", "doctor"] {
            tool(&[command]).finish().success();
        }
        tool(&["remove", path.to_str().unwrap()]).finish().success();
        assert!(!path.exists());
    }
}

#[test]
fn the_tool_starts_a_program_without_proc_and_without_dev_null() {
    skip_unless!(is_root(), "needs root, to hide /proc");
    let namespace = Namespace::new();
    let hide = r#"mount -t tmpfs none /proc && mount -t tmpfs none /dev && exec "$@""#;
    let mut command = on_kernel("unshare");
    command.args(["--mount", "sh", "-c", hide, "sh"]).arg(namespace.tool());
    let outcome = command.args(["run", "--strict", "--private", "--", "ipcmk", "-Q"]).finish();
    assert_eq!(outcome.stderr, "");
    assert_eq!(outcome.success(), "Message queue id: 0\n");
}
