//! What is supervised and when, and what the launcher's caller sees of it.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use seccompiler::SeccompAction;
use shim_tests::{Confine, Namespace, Supervise, is_root, public_directory, skip_unless};

use crate::support::{Sandbox, static_build};

const SERVED: &str = "13 checks\n";

#[test]
fn a_static_program_is_served_when_it_is_named_unless_that_is_turned_off() {
    let run = |options| {
        Sandbox::NoRoom
            .run(&Namespace::new(), options, static_build("traced"))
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
fn descendants_are_served_on_request_whatever_their_environment() {
    const SCRIPT: &str = r#"env -i LD_PRELOAD= "$0" use_everything"#;
    let run = |options| {
        let namespace = Namespace::new();
        Sandbox::NoRoom
            .run(&namespace, options, "sh")
            .args(["-c", SCRIPT])
            .arg(static_build("traced"))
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
        let mut command = Sandbox::NoRoom.run(&namespace, options, static_build("traced"));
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
    command.arg(namespace.tool()).args(["run", "--private"]).arg(static_build("traced"));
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
    Command::new("install").arg(static_build("traced")).arg(directory.path()).finish().success();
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
        let mut command = sandbox.run(&namespace, &[], static_build("traced"));
        assert_eq!(command.arg("start_without_robust_lists").finish().success(), SERVED);
    }
}
