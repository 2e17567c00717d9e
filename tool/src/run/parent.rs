//! Standing between the caller and the program without being noticed.
//!
//! The program stays in our process group, so the terminal's signals reach it directly. We forward
//! those sent to us alone, stop when the job is stopped, and end as the program ended.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};

use libc::{SIGALRM, SIGCONT, SIGHUP, SIGTSTP, SIGTTIN, SIGTTOU};
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};

use super::signals::{self, Received};

/// Waits for the program. Standard error stays open only for a launcher that `may_speak` afterwards.
pub fn run(mut command: Command, may_speak: bool) -> io::Result<ExitStatus> {
    let signals = signals::block_for(&mut command);
    let program = Pid::from_child(&command.spawn()?);
    let _ = release_pipes(may_speak);

    // We stop only when asked to. Whoever stops just the program will continue just the program.
    let mut stop_request = None;
    let mut program_is_stopped = false;
    loop {
        let signal = signals.next()?;
        if missed_the_program(&signal, program) {
            signal.forward(program.as_raw_pid());
        }
        match signal.number() {
            stop @ (SIGTSTP | SIGTTIN | SIGTTOU) => stop_request = Some(stop),
            SIGCONT => stop_request = None,
            _ => {}
        }
        let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        // Any child is reaped, since a container's first process inherits its orphans.
        while let Some((child, status)) = process::wait(changes)? {
            if child != program {
                continue;
            }
            if status.exited() || status.signaled() {
                return Ok(ExitStatus::from_raw(status.as_raw()));
            }
            program_is_stopped = status.stopped();
        }
        // Stopping would discard a SIGCONT that is already on its way.
        let is_due = program_is_stopped && !signals::is_pending(SIGCONT);
        if let Some(stop) = stop_request.take_if(|_| is_due) {
            signals::suffer(stop);
        }
    }
}

/// Whether this is a container's first process, or acts as one.
pub fn adopts_orphans() -> bool {
    process::getpid().is_init() || process::child_subreaper().is_ok_and(|it| it.is_some())
}

/// Dies of the program's signal, if it did: a shell leaves a loop only for a real SIGINT.
pub fn end_likewise(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or_default() as u8);
    };
    // Our core file would overwrite the program's.
    let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    signals::suffer(signal);
    // A container's first process survives its own signals.
    ExitCode::from(128 + signal as u8)
}

fn missed_the_program(signal: &Received, program: Pid) -> bool {
    match (signal.sender(), signal.number()) {
        (Some(sender), _) => sender != program.as_raw_pid(),
        // A hang-up, and the SIGCONT that follows it, go to the session's leader alone.
        (None, SIGHUP | SIGCONT) => process::getsid(None) == Ok(process::getpid()),
        // An alarm survives exec but not fork.
        (None, SIGALRM) => true,
        (None, _) => false,
    }
}

/// Lets the other end of a pipe notice when the program closes its own.
fn release_pipes(keeps_stderr: bool) -> io::Result<()> {
    // The end of a pipe of our own does as well as /dev/null, which may be missing.
    let (nothing, _) = io::pipe()?;
    rustix::stdio::dup2_stdin(&nothing)?;
    rustix::stdio::dup2_stdout(&nothing)?;
    if !keeps_stderr {
        rustix::stdio::dup2_stderr(&nothing)?;
    }
    Ok(())
}
