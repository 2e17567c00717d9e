//! The signal calls that the standard library lacks.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, mem, ptr};

use libc::{SIG_DFL, SIG_IGN, SIGCHLD, SIGKILL, SIGPIPE, c_int, pid_t, sigset_t};

/// The signals whose handling the tool changes, and whether its caller had them ignored.
static INHERITED: [(c_int, AtomicBool); 2] =
    [(SIGPIPE, AtomicBool::new(false)), (SIGCHLD, AtomicBool::new(false))];

/// Runs before `main`, because by then Rust has ignored SIGPIPE.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn take_over() {
        for (signal, was_ignored) in &INHERITED {
            // SAFETY: the default action installs no code. Children's exit statuses need it.
            was_ignored.store(unsafe { libc::signal(*signal, SIG_DFL) } == SIG_IGN, Relaxed);
        }
    }
    take_over
};

/// A signal that was sent to the launcher.
pub struct Received(libc::siginfo_t);

/// Proof that signals wait to be taken with `next`, instead of acting.
pub struct Blocked {
    all: sigset_t,
}

/// Makes the program ignore the signals that our caller ignored, as it would without us.
pub fn pass_on_ignored(command: &mut Command) {
    let restore = || {
        for (signal, _) in INHERITED.iter().filter(|(_, was_ignored)| was_ignored.load(Relaxed)) {
            // SAFETY: ignoring a signal installs no code.
            unsafe { libc::signal(*signal, SIG_IGN) };
        }
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe { command.pre_exec(restore) };
}

/// Blocks every signal here, but not in the command. SIGKILL cannot be forwarded, so the kernel is
/// asked to kill the command if we die.
pub fn block_for(command: &mut Command) -> Blocked {
    // SAFETY: the sets are plain data that the calls fill, and the closure makes only
    // async-signal-safe calls.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::sigprocmask(libc::SIG_BLOCK, &raw const all, &raw mut before);
        let launcher = libc::getpid();
        command.pre_exec(move || {
            libc::prctl(libc::PR_SET_PDEATHSIG, SIGKILL);
            if libc::getppid() != launcher {
                libc::raise(SIGKILL);
            }
            libc::sigprocmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut());
            Ok(())
        });
        Blocked { all }
    }
}

impl Blocked {
    pub fn next(&self) -> io::Result<Received> {
        loop {
            // SAFETY: `siginfo_t` is plain data, and both pointers are to live values.
            unsafe {
                let mut details = mem::zeroed();
                if libc::sigwaitinfo(&raw const self.all, &raw mut details) > 0 {
                    return Ok(Received(details));
                }
            }
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
    }
}

impl Drop for Blocked {
    /// While `SIGSYS` is blocked, a system call that a filter traps kills the process instead of failing.
    fn drop(&mut self) {
        // SAFETY: the set is plain data that the calls fill.
        unsafe {
            let mut only = mem::zeroed();
            libc::sigemptyset(&raw mut only);
            libc::sigaddset(&raw mut only, libc::SIGSYS);
            libc::sigprocmask(libc::SIG_UNBLOCK, &raw const only, ptr::null_mut());
        }
    }
}

impl Received {
    pub fn number(&self) -> c_int {
        self.0.si_signo
    }

    /// The process that sent it, or `None` for the kernel.
    pub fn sender(&self) -> Option<pid_t> {
        // SAFETY: the codes up to SI_USER are those of signals from processes, which carry a pid.
        (self.0.si_code <= libc::SI_USER).then(|| unsafe { self.0.si_pid() })
    }

    pub fn forward(&self, to: pid_t) {
        // SAFETY: a signal sent with sigqueue carries a value, and neither call touches memory.
        unsafe {
            match self.0.si_code {
                libc::SI_QUEUE => libc::sigqueue(to, self.number(), self.0.si_value()),
                _ => libc::kill(to, self.number()),
            };
        }
    }
}

/// Lets a blocked signal stop or end this process. Returns once continued.
pub fn suffer(signal: c_int) {
    // SAFETY: the set is plain data that the calls fill, and the default action installs no code.
    unsafe {
        let mut only = mem::zeroed();
        libc::sigemptyset(&raw mut only);
        libc::sigaddset(&raw mut only, signal);
        libc::signal(signal, SIG_DFL);
        libc::raise(signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &raw const only, ptr::null_mut());
        libc::sigprocmask(libc::SIG_BLOCK, &raw const only, ptr::null_mut());
    }
}

pub fn is_pending(signal: c_int) -> bool {
    // SAFETY: the set is plain data that the first call fills.
    unsafe {
        let mut pending = mem::zeroed();
        libc::sigpending(&raw mut pending);
        libc::sigismember(&raw const pending, signal) == 1
    }
}
