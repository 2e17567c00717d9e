//! Static builds of the C tests pass as they do on the kernel. `make soak` runs the long ones too.

use std::env;
use std::process::Command;

use shim_tests::{CProgram, Namespace, Supervise, compile_by, needs, project_path, skip_unless};

use crate::support::{Sandbox, static_build};

/// They write the sysctls, which stay the kernel's for a supervised program.
const NEED_PROC: &[&str] = &[
    "a_16_mib_message_passes_once_the_limits_allow",
    "a_failed_creation_uses_up_nothing",
    "it_does_not_reach_a_new_set_with_the_same_id",
    "next_id_is_used_once_and_moves_nothing",
    "shm_rmid_forced_removes_what_nobody_is_attached_to",
    "stat_takes_an_index_and_info_gives_the_highest",
];

/// They make thousands of calls, or of processes.
const LONG: &[&str] = &[
    "a_child_counts_as_soon_as_fork_returns_and_until_it_is_reaped",
    "a_handler_may_exit_and_clean_up",
    "a_handler_may_jump_out_of_any_call",
    "a_handler_may_use_the_object_whose_call_it_interrupted",
    "a_signal_just_after_a_call_begins_is_not_slept_through",
    "an_id_returns_after_a_full_wrap_of_the_sequence",
    "an_interrupted_receive_loses_no_message",
    "blocked_calls_use_no_cpu",
    "every_call_sees_it_as_soon_as_waitpid_returns",
    "every_size_up_to_msgmax_arrives_whole",
    "forking_is_safe_while_other_threads_are_inside_calls",
    "getall_gives_each_value_and_nothing_more_at_any_size",
    "many_senders_reach_many_receivers_in_order",
    "philosophers_never_share_a_fork",
    "random_histories_give_one_series_of_ids",
    "random_typed_traffic_is_delivered_in_one_order",
    "sa_onstack_handlers_run_on_the_alternate_stack",
    "the_default_limit_of_keys_can_be_created_found_and_removed",
];

fn is_soak() -> bool {
    env::var_os("SOAK").is_some()
}

fn assert_matches_linux(program: &CProgram, sandbox: Sandbox) {
    let mut cases = program.cases();
    cases.retain(|case| !NEED_PROC.contains(&&**case) && (is_soak() || !LONG.contains(&&**case)));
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
            let sandboxes = if is_soak() { &Sandbox::ALL[..] } else { &[Sandbox::$sandbox] };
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
}

#[test]
fn tracing_goes_unnoticed_by_each_way_in() {
    for sandbox in Sandbox::ALL {
        assert_matches_linux(&CProgram::at(static_build("traced")), sandbox);
    }
}

#[test]
fn a_process_that_is_both_preloaded_and_supervised_is_one() {
    CProgram::new("traced").assert_match_linux(
        &["calls_by_instruction_and_through_libc_are_one_processs"],
        |namespace, program| Sandbox::Errno.run(namespace, &["--supervise"], program),
    );
}

#[test]
fn i386_programs_get_their_own_structures() {
    skip_unless!(cfg!(target_arch = "x86_64"), "needs an x86-64 machine");
    needs!("i686-linux-gnu-gcc", "/usr/i686-linux-gnu/lib/libc.a");
    let build = |name| {
        CProgram::at(compile_by("i686-linux-gnu-gcc", format!("c-tests/{name}.c"), &["-static"]))
    };
    for sandbox in [Sandbox::NoRoom, Sandbox::Errno, Sandbox::Kill] {
        assert_matches_linux(&build("i386"), sandbox);
    }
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
