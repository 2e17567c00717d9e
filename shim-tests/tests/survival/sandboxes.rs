//! In a sandbox each C test works or is clearly refused. None may lose crash safety in silence, and
//! many of the cases kill processes to show that.

use std::path::Path;
use std::process::Command;

use seccompiler::SeccompAction;
use shim_tests::{CProgram, Confine, Namespace, Supervise, needs, skip_unless};

use crate::rig::{PATIENCE, effort, report};

const PROGRAMS: [&str; 7] =
    ["sem-undo", "shm-lifetime", "msg-blocking", "msg", "sem", "shm", "signals"];

const PID_REUSE: &str = "a_reused_pid_is_not_taken_for_the_holder";
const NO_ROBUST_LIST: &str = "no robust futex list";

/// Runs the cases, and returns how many passed and how many were refused for want of a robust list.
fn passed_and_refused(
    except: &[&str],
    launch: impl Fn(&Namespace, &Path) -> Command,
) -> (usize, usize) {
    let (mut passed, mut refused, mut failures) = (0, 0, Vec::new());
    for program in PROGRAMS.map(CProgram::new) {
        let cases = program.cases().into_iter().step_by(effort(6, 1));
        for case in cases.filter(|case| !except.contains(&&**case)) {
            let namespace = Namespace::new();
            let running = launch(&namespace, program.path()).arg(&case).start();
            // What a case does after a refusal is of no interest, and may be to wait for ever.
            let is_refused = || running.stderr().contains(NO_ROBUST_LIST);
            shim_tests::wait_until(&case, || running.has_ended() || is_refused());
            if is_refused() {
                refused += 1;
                continue;
            }
            let outcome = running.finish_within(PATIENCE);
            if outcome.status.success() && outcome.stdout.ends_with(" checks\n") {
                passed += 1;
            } else {
                failures.push(format!("{case}: {}\n{}", outcome.status, outcome.stderr));
            }
        }
    }
    report(&format!("{passed} cases passed, {refused} refused, {} failed", failures.len()));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    (passed, refused)
}

fn without(call: i64) -> impl Fn(&Namespace, &Path) -> Command {
    move |namespace, program| {
        let mut command = namespace.preload(program);
        command.filter_calls(&[call], SeccompAction::Errno(libc::ENOSYS as u32));
        command
    }
}

#[test]
fn without_set_robust_list_everything_is_refused() {
    let (passed, refused) = passed_and_refused(&[], without(libc::SYS_set_robust_list));
    assert!(passed == 0 && refused > 0);
}

/// Only its start time then tells a process from a namesake, and that is counted in ticks of 10 ms.
#[test]
fn without_pidfd_open_all_works_but_reusing_a_pid_within_a_tick() {
    let (passed, refused) = passed_and_refused(&[PID_REUSE], without(libc::SYS_pidfd_open));
    assert!(passed > 0 && refused == 0);
}

fn starts(mut command: Command) -> bool {
    command.finish().status.success()
}

#[test]
fn under_qemu_user_everything_is_refused() {
    needs!("qemu-x86_64");
    let qemu = |namespace: &Namespace, program: &Path| {
        let mut command = namespace.preload("qemu-x86_64");
        let preload = format!("LD_PRELOAD={}", namespace.library().display());
        command.env_remove("LD_PRELOAD").args(["-E", &preload]).arg(program);
        command
    };
    skip_unless!(starts(qemu(&Namespace::new(), Path::new("/bin/true"))), "qemu does not start");
    let (passed, refused) = passed_and_refused(&[], qemu);
    assert!(passed == 0 && refused > 0);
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
    let (passed, refused) = passed_and_refused(&except, gvisor);
    assert!(passed > 0 && refused == 0);
}
