//! What is supervised and when, and what the launcher's caller sees of it.

use std::fs;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use seccompiler::SeccompAction;
use shim_tests::{
    Confine, Namespace, Supervise, is_root, public_directory, skip_unless, wait_until,
};

use crate::support::{Sandbox, TRACED, static_build};

const SERVED: &str = "13 checks\n";

#[test]
fn a_static_program_is_served_when_it_is_named_unless_that_is_turned_off() {
    let run = |options| {
        Sandbox::NoRoom
            .run(&Namespace::new(), options, static_build(TRACED))
            .arg("use_everything")
            .finish()
    };
    for options in [&[][..], &["--strict"]] {
        let served = run(options);
        assert_eq!((&*served.success(), &*served.stderr), (SERVED, ""));
    }
    let left = run(&["--no-supervise"]);
    assert!(left.stderr.contains("go to the kernel") && left.stderr.contains("ENOSPC"), "{left}");
}

#[test]
fn a_static_interpreter_is_served() {
    let (namespace, directory) = (Namespace::new(), public_directory());
    let (draft, script) = (directory.path().join("draft"), directory.path().join("script"));
    fs::write(&draft, format!("#!{} use_everything\n", static_build(TRACED).display())).unwrap();
    Command::new("install").arg(draft).arg(&script).finish().success();
    let outcome = Sandbox::NoRoom.run(&namespace, &[], script).finish();
    assert_eq!((&*outcome.success(), &*outcome.stderr), (SERVED, ""));
}

#[test]
fn a_static_setuid_program_that_root_starts_is_served() {
    skip_unless!(is_root(), "only root can give a file away");
    let (namespace, directory) = (Namespace::new(), public_directory());
    let mut install = Command::new("install");
    install.args(["-m4755", "-o65534"]).arg(static_build(TRACED)).arg(directory.path());
    install.finish().success();
    let mut command = Sandbox::NoRoom.run(&namespace, &[], directory.path().join("traced"));
    let outcome = command.arg("use_everything").finish();
    assert_eq!((&*outcome.success(), &*outcome.stderr), (SERVED, ""));
}

#[test]
fn only_leaves_the_other_mechanisms_to_the_kernel_even_when_strict() {
    for options in [&["--only=msg,shm"][..], &["--only=msg,shm", "--strict"]] {
        let namespace = Namespace::new();
        let mut command = Sandbox::NoRoom.run(&namespace, options, static_build(TRACED));
        let stderr = command.arg("use_everything").finish().stderr;
        let refusals: Vec<_> = stderr.lines().filter(|line| line.contains("ENOSPC")).collect();
        assert!(matches!(refusals[..], [only] if only.contains("semget")), "{stderr}");
    }
}

#[test]
fn the_trace_shows_a_call_when_it_blocks_and_when_it_ends() {
    let namespace = Namespace::new();
    let mut command = Sandbox::NoRoom.run(&namespace, &["--trace"], static_build(TRACED));
    let program = command.arg("hold_and_wait").start();
    wait_until("it waits", || program.stderr().ends_with("<blocked>\n") || program.has_ended());
    namespace.run("ipcrm").fresh_ipc_namespace().args(["-q", "0"]).finish().success();
    let (prefix, trace) = (format!("[pid {}] ", program.child.id()), program.finish().stderr);
    let trace = trace.replace("semtimedop", "semop");
    let calls = trace.lines().map(|line| Some(line.strip_prefix(&prefix)?.split_once('(')?.0));
    let expected = ["semget", "semop", "shmget", "shmat", "msgget", "msgrcv", "msgrcv"];
    assert!(calls.eq(expected.map(Some)) && trace.ends_with(" = -1 EIDRM\n"), "{trace}");
}

#[test]
fn a_job_stops_and_continues_in_the_middle_of_a_call() {
    for sandbox in Sandbox::ALL {
        let namespace = Namespace::new();
        let mut command = sandbox.run(&namespace, &["--trace"], static_build(TRACED));
        let job = command.arg("hold_and_wait").start();
        let waits = || job.stderr().ends_with("<blocked>\n") || job.has_ended();
        let next = |change| {
            let options = change | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(Pid::from_child(&job.child)), options).unwrap().unwrap()
        };
        wait_until("it waits", waits);
        job.signal(libc::SIGTSTP);
        assert_eq!(next(WaitIdOptions::STOPPED).stopping_signal(), Some(libc::SIGTSTP));
        job.signal(libc::SIGCONT);
        assert!(next(WaitIdOptions::CONTINUED).continued());
        wait_until("it waits again", waits);
        job.signal(libc::SIGTERM);
        assert_eq!(job.finish().status.signal(), Some(libc::SIGTERM), "{sandbox:?}");
    }
}

#[test]
fn a_run_inside_another_supervises_too() {
    let (namespace, program) = (Namespace::new(), static_build(TRACED));
    let mut nested = Sandbox::NoRoom.run(&namespace, &[], namespace.tool());
    let outcome = nested.args(["run", "--private"]).arg(program).arg("use_everything").finish();
    assert!(outcome.success().ends_with(" checks\n") && outcome.stderr.is_empty(), "{outcome}");
}

#[test]
fn a_containers_first_process_does_not_find_the_tracer_among_its_children() {
    let (namespace, mut command) = (Namespace::new(), Sandbox::NoRoom.enter());
    command.args(["unshare", "--pid", "--kill-child", "--mount-proc"]).arg(namespace.tool());
    command.args(["run", "--namespace"]).arg(namespace.path()).arg(static_build(TRACED));
    assert_eq!(command.arg("outwait_all_children").finish().success(), "15 checks\n");
}

#[test]
fn descendants_are_served_on_request_whatever_their_environment() {
    const SCRIPT: &str = r#"env -i LD_PRELOAD= SYSVSHIM_TICKET= "$0" use_everything"#;
    let run = |options| {
        let namespace = Namespace::new();
        Sandbox::NoRoom
            .run(&namespace, options, "sh")
            .args(["-c", SCRIPT])
            .arg(static_build(TRACED))
            .finish()
    };
    assert_eq!(run(&["--supervise"]).success(), SERVED);
    assert!(run(&[]).stderr.contains("ENOSPC"));
}

#[test]
fn nothing_is_traced_without_need() {
    let namespace = Namespace::new();
    let mut grep = Sandbox::NoRoom.run(&namespace, &[], "grep");
    assert_eq!(grep.args(["TracerPid", "/proc/self/status"]).finish().success(), "TracerPid:\t0\n");
}

#[test]
fn where_ptrace_is_refused_the_request_fails_and_the_default_warns() {
    let namespace = Namespace::new();
    let run = |options| {
        let mut command = Sandbox::NoRoom.run(&namespace, options, static_build(TRACED));
        command.filter_calls(&[libc::SYS_ptrace], SeccompAction::Errno(libc::EPERM as u32)).finish()
    };
    let (asked, automatic) = (run(&["--supervise"]), run(&[]));
    assert_eq!((asked.status.code(), &*asked.stdout), (Some(125), ""), "{asked}");
    assert!(asked.stderr.contains("ptrace is refused"), "{asked}");
    automatic.success();
    assert!(
        automatic.stderr.contains("warning: ") && automatic.stderr.contains("ptrace is refused")
    );
}

#[test]
fn the_program_keeps_the_launchers_pid_and_ends_in_its_own_way() {
    let namespace = Namespace::new();
    let start = |script| {
        Sandbox::Errno.run(&namespace, &["--supervise"], "sh").args(["-c", script]).start()
    };
    let exiting = start("echo $$; wait; exit 7");
    let pid = exiting.child.id();
    let outcome = exiting.finish();
    assert_eq!((outcome.stdout, outcome.status.code()), (format!("{pid}\n"), Some(7)));
    assert_eq!(start("kill -USR1 $$").finish().status.signal(), Some(libc::SIGUSR1));
}

#[test]
fn a_daemon_outlives_a_private_run_and_nobody_keeps_its_pipes_open() {
    let (namespace, store) = (Namespace::new(), public_directory());
    let mut command = Sandbox::Errno.enter();
    command.arg(namespace.tool()).args(["run", "--private"]).arg(static_build(TRACED));
    command.arg("leave_a_daemon").env("SYSVSHIM_STORE", store.path().join("store"));
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut launcher = piped.spawn().unwrap();
    let (input, mut said) = (launcher.stdin.take(), String::new());
    assert!(launcher.wait().unwrap().success());
    launcher.stderr.take().unwrap().read_to_string(&mut said).unwrap();
    drop(input);
    launcher.stdout.take().unwrap().read_to_string(&mut said).unwrap();
    assert_eq!(said, "0 checks\n0 failures\n");
}

#[test]
fn it_needs_no_privilege() {
    skip_unless!(is_root(), "every other test is unprivileged already");
    let (namespace, directory) = (Namespace::new(), public_directory());
    Command::new("install").arg(static_build(TRACED)).arg(directory.path()).finish().success();
    for sandbox in Sandbox::ALL {
        let mut command = sandbox.enter();
        command.args(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]);
        command
            .arg(namespace.tool())
            .args(["run", "--private"])
            .arg(directory.path().join("traced"));
        assert_eq!(command.arg("use_everything").finish().success(), SERVED);
    }
}

#[test]
fn a_glibc_program_starts_where_robust_lists_are_trapped() {
    for sandbox in [Sandbox::Trap, Sandbox::Kill] {
        let namespace = Namespace::new();
        let mut command = sandbox.run(&namespace, &[], static_build(TRACED));
        assert_eq!(command.arg("start_as_on_android").finish().success(), SERVED);
    }
}
