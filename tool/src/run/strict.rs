//! `--strict`: a seccomp filter that ends a process whose System V call reaches the kernel.

use anyhow::{Context, Result};

use sysvshim_supervisor::seccomp::Filter;

/// What to say when the program died of the filter's signal.
pub const EXPLANATION: &str = "was ended by SIGSYS, as --strict ends a process whose System V \
    call goes to the kernel; run a dynamically linked build, or drop --strict";

/// Forbids the calls of these mechanisms to this process and to all that it starts.
pub fn apply(mechanisms: &[&str]) -> Result<()> {
    let filter = Filter::for_system_v(mechanisms, libc::SECCOMP_RET_KILL_PROCESS);
    filter.install().context("cannot install a seccomp filter, so drop --strict")
}
