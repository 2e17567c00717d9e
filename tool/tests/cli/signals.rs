//! A launcher that stays, as it does for a private namespace, must not be noticed.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use libc::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSEGV, SIGTERM, SIGTSTP, SIGUSR1};
use shim_tests::{Namespace, Running, Supervise, compile, needs, sysvshim, tool, wait_until};

use crate::support::{first_line, kill, state};

const LISTENER: &str = "tool/tests/programs/listener.c";

/// The launcher, and the pid of the program.
fn listening() -> (Running, String) {
    let launcher = sysvshim(&["run", "--private"]).arg(compile(LISTENER)).start();
    let pid = first_line(&launcher);
    (launcher, pid)
}

fn hear(running: &Running, line: &str) {
    wait_until(line, || running.stdout().contains(line));
}

#[test]
fn on_a_lasting_namespace_the_program_takes_the_launchers_place() {
    let namespace = Namespace::new();
    let launcher = namespace.run(compile(LISTENER)).start();
    assert_eq!(first_line(&launcher), launcher.child.id().to_string());
}

#[test]
fn signals_go_in_and_the_exit_status_comes_out() {
    let (launcher, pid) = listening();
    let mut expected = format!("{pid}\n");
    for signal in [SIGHUP, SIGINT, SIGUSR1, libc::SIGRTMIN() + 1, SIGTERM] {
        kill(&launcher.child.id().to_string(), &signal.to_string());
        expected += &format!("{signal} from a process\n");
        hear(&launcher, &expected);
    }
    assert_eq!(launcher.finish().status.code(), Some(7));
}

#[test]
fn the_launcher_dies_of_the_signal_that_killed_the_program() {
    for signal in [SIGTERM, SIGSEGV, SIGKILL] {
        let script = format!("ulimit -c 0; kill -{signal} $$");
        let outcome = sysvshim(&["run", "--private", "sh", "-c", &script]).finish();
        assert_eq!((outcome.status.signal(), outcome.status.core_dumped()), (Some(signal), false));
    }
}

#[test]
fn killing_the_launcher_kills_the_program() {
    let (launcher, pid) = listening();
    launcher.signal(SIGKILL);
    wait_until("the program dies", || matches!(state(&pid), None | Some('Z')));
}

#[test]
fn launcher_and_program_stop_and_continue_as_one() {
    let (launcher, pid) = listening();
    let stopped = || [state(launcher.child.id()), state(&pid)].map(|state| state == Some('T'));
    for _ in 0..2 {
        launcher.signal(SIGTSTP);
        wait_until("both stop", || stopped() == [true; 2]);
        launcher.signal(SIGCONT);
        wait_until("both continue", || stopped() == [false; 2]);
    }
}

#[test]
fn stopping_and_continuing_just_the_program_does_not_strand_the_launcher() {
    let (launcher, pid) = listening();
    kill(&pid, "STOP");
    wait_until("the program stops", || state(&pid) == Some('T'));
    kill(&pid, "CONT");
    launcher.signal(SIGTERM);
    assert_eq!(launcher.finish().status.code(), Some(7));
}

#[test]
fn an_interrupt_from_the_terminal_arrives_once() {
    needs!("script");
    let mut script = Command::new("script");
    script.args(["-qec", r#"exec "$TOOL" run --private "$LISTENER""#, "/dev/null"]);
    script.env("SHELL", "/bin/sh").env("TOOL", tool()).env("LISTENER", compile(LISTENER));
    let mut terminal = script.stdin(Stdio::piped()).start();
    let pid = first_line(&terminal);
    terminal.child.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
    hear(&terminal, "2 from");
    // Through the launcher, so that it has dealt with the interrupt first.
    kill(&format!("$(cut -d ' ' -f 4 /proc/{pid}/stat)"), "TERM");
    let outcome = terminal.finish();
    assert!(outcome.stdout.ends_with("2 from the kernel\r\n15 from a process\r\n"), "{outcome}");
}

#[test]
fn the_program_inherits_the_callers_ignored_and_blocked_signals() {
    let namespace = Namespace::new();
    for setup in [&[][..], &["--ignore-signal=PIPE,CHLD,HUP", "--block-signal=USR1"]] {
        let seen = |launch: &[&str]| {
            let mut command = Command::new("env");
            command.args(setup).args(launch).args(["grep", "^Sig[IB]", "/proc/self/status"]);
            command.finish().success()
        };
        let (tool, path) = (tool(), namespace.path());
        let (tool, path) = (tool.to_str().unwrap(), path.to_str().unwrap());
        assert_eq!(seen(&[tool, "run", "--private"]), seen(&[]));
        assert_eq!(seen(&[tool, "run", "--namespace", path]), seen(&[]));
    }
}

#[test]
fn a_reader_sees_the_end_of_output_when_the_program_closes_it() {
    let mut command =
        sysvshim(&["run", "--private", "sh", "-c", "exec >&-; exec timeout 300 cat >/dev/null"]);
    let mut launcher = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    launcher.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    assert!(launcher.wait().unwrap().success(), "the end came only with the time-out");
}
