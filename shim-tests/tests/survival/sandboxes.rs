//! The C tests pass in sandboxes that lack one or another sign of life. Many of the cases kill
//! processes, so none can lose crash safety in silence.

use std::path::Path;
use std::process::Command;

use seccompiler::SeccompAction;
use shim_tests::{CProgram, Confine, Namespace, Supervise, needs, skip_unless};

use crate::rig::{PATIENCE, effort, report};

const PROGRAMS: [&str; 7] =
    ["sem-undo", "shm-lifetime", "msg-blocking", "msg", "sem", "shm", "signals"];

const PID_REUSE: &str = "a_reused_pid_is_not_taken_for_the_holder";

fn assert_cases_pass(except: &[&str], launch: impl Fn(&Namespace, &Path) -> Command) {
    let (mut passed, mut failures) = (0, Vec::new());
    for program in PROGRAMS.map(CProgram::new) {
        let cases = program.cases().into_iter().step_by(effort(6, 1));
        for case in cases.filter(|case| !except.contains(&&**case)) {
            let namespace = Namespace::new();
            let running = launch(&namespace, program.path()).arg(&case).start();
            let outcome = running.finish_within(PATIENCE);
            if outcome.status.success() && outcome.stdout.ends_with(" checks\n") {
                passed += 1;
            } else {
                failures.push(format!("{case}: {}\n{}", outcome.status, outcome.stderr));
            }
        }
    }
    report(&format!("{passed} cases passed, {} failed", failures.len()));
    assert!(passed > 0 && failures.is_empty(), "{}", failures.join("\n"));
}

fn without(calls: &[i64]) -> impl Fn(&Namespace, &Path) -> Command {
    move |namespace, program| {
        let mut command = namespace.preload(program);
        command.filter_calls(calls, SeccompAction::Errno(libc::ENOSYS as u32));
        command
    }
}

#[test]
fn without_set_robust_list_all_works() {
    assert_cases_pass(&[], without(&[libc::SYS_set_robust_list]));
}

#[test]
fn without_futex_waitv_all_works() {
    assert_cases_pass(&[], without(&[libc::SYS_futex_waitv]));
}

/// Only its start time then tells a process from a namesake, and that is counted in ticks of 10 ms.
#[test]
fn without_pidfd_open_all_works_but_reusing_a_pid_within_a_tick() {
    assert_cases_pass(&[PID_REUSE], without(&[libc::SYS_pidfd_open]));
}

fn starts(mut command: Command) -> bool {
    command.finish().status.success()
}

#[test]
fn under_qemu_user_all_works() {
    needs!("qemu-x86_64");
    let qemu = |namespace: &Namespace, program: &Path| {
        let mut command = namespace.preload("qemu-x86_64");
        let preload = format!("LD_PRELOAD={}", namespace.library().display());
        command.env_remove("LD_PRELOAD").args(["-E", &preload]).arg(program);
        command
    };
    skip_unless!(starts(qemu(&Namespace::new(), Path::new("/bin/true"))), "qemu does not start");
    assert_cases_pass(&[], qemu);
}

/// gVisor has System V calls of its own, which no filter out here sees. So a case counts only if it
/// made a namespace. It lacks clone3, with which a case chooses a pid, and `shm_rss` there counts
/// a segment's untouched pages too.
#[test]
fn under_gvisor_all_works_but_counting_resident_pages() {
    needs!("runsc");
    let gvisor = |_: &Namespace, program: &Path| {
        let script =
            r#"LD_PRELOAD=$0 SYSVSHIM_NAMESPACE=/dev/shm/test "$@" && test -d /dev/shm/test"#;
        let mut command = Command::new("runsc");
        command.args(["--network=none", "--rootless", "do", "sh", "-c", script]);
        command.arg(shim_tests::library()).arg(program);
        command
    };
    let mut probe = Command::new("runsc");
    probe.args(["--network=none", "--rootless", "do", "test", "-r"]).arg(shim_tests::library());
    skip_unless!(starts(probe), "runsc does not start, or cannot see the checkout");
    let except = [PID_REUSE, "an_8_gib_segment_takes_memory_only_where_touched"];
    assert_cases_pass(&except, gvisor);
}
