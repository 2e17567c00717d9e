//! Static builds of the C tests pass as they do on the kernel. `make soak` runs the long ones too.

use std::process::Command;

use shim_tests::{
    CProgram, Namespace, Supervise, compile_by, effort, needs, project_path, skip_unless,
};

use crate::support::{Sandbox, TRACED, UNNOTICED, static_build};

/// They make thousands of calls, or of processes.
const FOR_SOAK: &str = include_str!("cases-for-soak.txt");
/// Eight million traced calls take about as long as a case is given. It runs preloaded instead.
const TOO_LONG: &str = "an_id_returns_after_a_full_wrap_of_the_sequence";

fn assert_matches_linux(program: &CProgram, sandbox: Sandbox) {
    let mut cases = program.cases();
    let left_out = [effort(FOR_SOAK, ""), TOO_LONG].concat();
    cases.retain(|case| !left_out.lines().any(|line| line == case));
    assert!(!cases.is_empty());
    program.assert_match_linux(&cases, |namespace, program| {
        sandbox.run(namespace, &["--supervise"], program)
    });
}

/// A quick run has each file in one sandbox, and a soak in all.
macro_rules! programs {
    ($($test:ident: $file:literal, $sandbox:ident;)+) => {$(
        #[test]
        fn $test() {
            let sandboxes = effort(&[Sandbox::$sandbox][..], &Sandbox::ALL);
            for &sandbox in sandboxes {
                assert_matches_linux(&CProgram::at(static_build($file)), sandbox);
            }
        }
    )+};
}

programs! {
    ids_and_keys_are_linuxs: "registry", Errno;
    permissions_are_linuxs: "permissions", Errno;
    message_queues_are_linuxs: "msg", Kill;
    senders_and_receivers_wait_as_on_linux: "msg-blocking", Trap;
    semaphores_are_linuxs: "sem", Errno;
    undo_follows_the_process: "sem-undo", Kill;
    shared_memory_is_linuxs: "shm", Trap;
    attachments_follow_the_mappings: "shm-lifetime", Errno;
    signals_interrupt_calls_as_on_linux: "signals", Errno;
    bad_pointers_give_efault: "faults", Kill;
    listings_are_linuxs: "listings", Errno;
    sysctls_are_linuxs: "sysctls", Errno;
    new_ipc_namespaces_isolate: "unshare", Errno;
}

#[test]
fn tracing_goes_unnoticed_by_each_way_in() {
    for sandbox in Sandbox::ALL {
        assert_matches_linux(&CProgram::at(static_build(TRACED)), sandbox);
        assert_matches_linux(&CProgram::at(static_build(UNNOTICED)), sandbox);
    }
}

#[test]
fn a_process_that_is_both_preloaded_and_supervised_is_one() {
    for sandbox in Sandbox::ALL {
        CProgram::new(TRACED)
            .assert_match_linux(&["mix_libc_and_instructions"], |namespace, program| {
                sandbox.run(namespace, &["--supervise"], program)
            });
    }
}

#[test]
fn i386_programs_get_their_own_structures() {
    skip_unless!(cfg!(target_arch = "x86_64"), "needs an x86-64 machine");
    needs!("i686-linux-gnu-gcc", "/usr/i686-linux-gnu/lib/libc.a");
    let build = |name| {
        CProgram::at(compile_by("i686-linux-gnu-gcc", format!("c-tests/{name}.c"), &["-static"]))
    };
    for sandbox in [Sandbox::NoRoom, Sandbox::Errno, Sandbox::Kill] {
        assert_matches_linux(&build("supervised/i386"), sandbox);
    }
    assert_matches_linux(&build(UNNOTICED), Sandbox::NoRoom);
    assert_matches_linux(&build("msg-blocking"), Sandbox::Kill);
    assert_matches_linux(&build("shm-lifetime"), Sandbox::Errno);
}

#[test]
fn two_hundred_goroutines_share_a_queue_and_a_lock() {
    needs!("go");
    let program = project_path("target/goroutines");
    let mut build = Command::new("go");
    build.env("GOCACHE", project_path("target/go")).env("CGO_ENABLED", "0").args(["build", "-o"]);
    build.arg(&program).arg(project_path("shim-tests/tests/supervisor/goroutines.go"));
    build.finish().success();
    for sandbox in [Sandbox::NoRoom, Sandbox::Errno, Sandbox::Kill] {
        let outcome = sandbox.run(&Namespace::new(), &[], &program).finish();
        assert_eq!((&*outcome.success(), &*outcome.stderr), ("11000\n", ""), "{sandbox:?}");
    }
}
