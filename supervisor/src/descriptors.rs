//! Letting go of descriptors, so that no pipe stays open on the supervisor's account.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, RawFd};
use std::{fs, io};

use libc::{STDERR_FILENO, c_int};
use nix::Result;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, killpg, sigaction};
use nix::unistd::Pid;

const RELEASE: Signal = Signal::SIGUSR2;

/// Closes all but the standard three and `kept`. Whatever owned them must never use them again.
pub fn close_all_but(kept: &impl AsRawFd) -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&it| it > STDERR_FILENO && it != kept.as_raw_fd()) {
        // SAFETY: both callers have just started a process that never returns to those owners.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// Readies this process, and those that it forks, for [`release_standard_error`]. Standard output
/// must be `/dev/null`.
pub fn share_standard_error() -> Result<()> {
    extern "C" fn release(_: c_int) {
        let _ = rustix::stdio::dup2_stderr(rustix::stdio::stdout());
    }
    let action = SigAction::new(SigHandler::Handler(release), SaFlags::SA_RESTART, SigSet::all());
    // SAFETY: the handler makes one raw system call.
    unsafe { sigaction(RELEASE, &action) }?;
    SigSet::from(RELEASE).thread_unblock()
}

/// Makes the tracer and its proxies, which are one process group, close their standard error.
pub fn release_standard_error() {
    let _ = killpg(Pid::this(), RELEASE);
}
