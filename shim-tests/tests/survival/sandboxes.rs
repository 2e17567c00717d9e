//! The C tests pass in sandboxes that lack one or another sign of life. Many of the cases kill
//! processes, so none can lose crash safety in silence.

use std::path::Path;
use std::process::Command;

use seccompiler::SeccompAction;
use shim_tests::{
    CProgram, Confine, Namespace, Supervise, needs, note_count, skip_unless, wait_until,
};

use crate::rig::{
    LONGER_THAN_A_LOOK, PATIENCE, Stage, effort, figure, report, victim, victim_with,
};

const PROGRAMS: [&str; 7] =
    ["sem-undo", "shm-lifetime", "msg-blocking", "msg", "sem", "shm", "signals"];

const PID_REUSE: &str = "a_reused_pid_is_not_taken_for_the_holder";
/// Each meets a quirk: gVisor loses requeued waiters, and qemu-user misaligns a handler's stack.
const IN_EVERY_SAMPLE: [&str; 2] = [
    "many_senders_reach_many_receivers_in_order",
    "a_handler_has_the_aligned_stack_that_calls_need",
];

fn assert_cases_pass(except: &[&str], launch: impl Fn(&Namespace, &Path) -> Command) {
    let (mut passed, mut failures) = (0, Vec::new());
    for program in PROGRAMS.map(CProgram::new) {
        for (nth, case) in program.cases().into_iter().enumerate() {
            let is_sampled = nth % effort(10, 1) == 0 || IN_EVERY_SAMPLE.contains(&&*case);
            if !is_sampled || except.contains(&&*case) {
                continue;
            }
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

#[test]
fn without_robust_futexes_uncontended_calls_make_no_system_call() {
    assert_quiet(without(&[libc::SYS_set_robust_list]));
}

fn assert_quiet(launch: impl Fn(&Namespace, &Path) -> Command) {
    let namespace = Namespace::new();
    assert_eq!(launch(&namespace, &victim("quiet")).arg("100000").finish().success(), "quiet\n");
}

/// A first call takes far longer in these sandboxes, and so the workers live longer.
fn assert_survives_a_storm(launch: impl Fn(&Namespace, &Path) -> Command) {
    let (namespace, kills) = (Namespace::new(), effort(44, 220));
    let storm = victim_with("storm", &["-DLONGEST_LIFE_NS=900000000"]);
    let output = launch(&namespace, &storm).args([&kills.to_string(), "1"]).finish().success();
    assert_eq!(figure(&output, "kills"), kills);
    assert!(figure(&output, "messages acknowledged") > kills, "{output}");
    note_count(kills, "kills at a random moment under qemu-user, proot and gVisor");
}

/// An emulated holder and a native one take a lock from each other's corpses.
fn assert_mixes_with_native_processes(launch: impl Fn(&Namespace, &Path) -> Command) {
    const LOCK: &str = "semop 0  0 -1 SEM_UNDO";
    let namespace = Namespace::new();
    let mut native = Stage::new(&namespace);
    let mut emulated = Stage::launch(Some(&namespace.path()), |actor| launch(&namespace, actor));
    let mut holder = native.actor();
    holder.run_all(&["semget 1 1 IPC_CREAT", "setval 0 0 1", LOCK]);
    for stage in [&mut emulated, &mut native] {
        let mut heir = stage.actor();
        heir.begin(LOCK);
        wait_until("the heir waits", || holder.run("getncnt 0 0") == "1");
        assert!(!heir.answers_within(LONGER_THAN_A_LOOK));
        holder.kill();
        assert_eq!(heir.answer(), "0");
        holder = heir;
    }
}

fn starts(launch: impl Fn(&Namespace, &Path) -> Command) -> bool {
    launch(&Namespace::new(), Path::new("/bin/true")).finish().status.success()
}

/// qemu 7.2 lacks clone3, and fails an assertion when a guest sends itself a fault's details.
/// It also enters a call so slowly that the kernel's own calls can miss the timed case's allowance.
#[test]
fn under_qemu_user_all_works_but_dying_of_a_fault() {
    const DIES_OF_A_FAULT: &str = "shm_rdonly_cannot_be_written_or_made_writable";
    const TIMED: &str = "a_signal_just_after_a_call_begins_is_not_slept_through";
    needs!("qemu-x86_64");
    skip_unless!(starts(Namespace::emulate), "qemu does not start");
    assert_mixes_with_native_processes(Namespace::emulate);
    assert_survives_a_storm(Namespace::emulate);
    assert_cases_pass(&[PID_REUSE, DIES_OF_A_FAULT, TIMED], Namespace::emulate);
}

/// qemu refuses filters, so its own trace counts. Before 8.2 it has no vDSO to tell the time.
#[test]
fn under_qemu_user_uncontended_calls_ask_the_kernel_only_for_the_time() {
    needs!("qemu-x86_64");
    skip_unless!(starts(Namespace::emulate), "qemu does not start");
    let other_calls = |rounds| {
        let namespace = Namespace::new();
        let outcome =
            namespace.emulate(&victim("quiet")).env("QEMU_STRACE", "1").arg(rounds).finish();
        assert_eq!(outcome.success(), "unguarded\n");
        outcome.stderr.lines().filter(|line| !line.contains(" clock_gettime(")).count()
    };
    assert_eq!(other_calls("1000"), other_calls("1"));
}

fn proot(namespace: &Namespace, program: &Path) -> Command {
    let mut command = namespace.preload("proot");
    let preload = format!("LD_PRELOAD={}", namespace.library().display());
    command.env_remove("LD_PRELOAD").args(["env", &preload]).arg(program);
    command
}

/// proot 5.1 crashes a program whose second thread execs, with or without us.
#[test]
fn under_proot_all_works_but_an_exec_by_a_thread() {
    const EXECS_BY_A_THREAD: [&str; 3] = [
        "it_lasts_through_an_exec_by_any_thread_into_any_program",
        "a_sleeper_proceeds_while_the_holder_is_a_zombie_and_nobody_calls",
        PID_REUSE,
    ];
    needs!("proot");
    skip_unless!(starts(proot), "proot does not start");
    assert_quiet(proot);
    assert_mixes_with_native_processes(proot);
    assert_survives_a_storm(proot);
    assert_cases_pass(&EXECS_BY_A_THREAD, proot);
}

/// gVisor has System V calls of its own, which no filter out here sees. So a run counts only if it
/// made a namespace.
fn gvisor(_: &Namespace, program: &Path) -> Command {
    let script = r#"LD_PRELOAD=$0 SYSVSHIM_NAMESPACE=/dev/shm/test "$@" && test -d /dev/shm/test"#;
    let mut command = Command::new("runsc");
    command.args(["--network=none", "--rootless", "--panic-log=/dev/stderr"]);
    command.args(["do", "sh", "-c", script]);
    command.arg(shim_tests::library()).arg(program);
    command
}

/// It lacks clone3, with which a case chooses a pid, and `shm_rss` there counts a segment's
/// untouched pages too. Its system calls are so dear that polling for a holder's death shows as CPU.
#[test]
fn under_gvisor_all_works_but_counting_pages_and_cpu() {
    const COUNTS: [&str; 2] =
        ["an_8_gib_segment_takes_memory_only_where_touched", "blocked_calls_use_no_cpu"];
    needs!("runsc");
    let mut probe = Command::new("runsc");
    probe.args(["--network=none", "--rootless", "do", "test", "-r"]).arg(shim_tests::library());
    let is_usable = probe.finish().status.success();
    skip_unless!(is_usable, "runsc does not start, or cannot see the checkout");
    assert_quiet(gvisor);
    assert_survives_a_storm(gvisor);
    assert_cases_pass(&[&COUNTS[..], &[PID_REUSE]].concat(), gvisor);
}
