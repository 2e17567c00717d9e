//! Containers and filters for the children of an agent.

use std::{io, ptr};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::protocol::Filter;

/// Like `fork`, but the child is pid 2 of a new PID namespace. The parent is told the pid of that
/// namespace's first process, which does nothing, and ends with the parent.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn fork_into_container() -> i32 {
    // SAFETY: with no stack given, `clone` is a fork, and the caller vouches for that.
    unsafe {
        let (flags, none) = (libc::CLONE_NEWPID | libc::SIGCHLD, ptr::null_mut::<u8>());
        match libc::syscall(libc::SYS_clone, flags, none, none, none, none) {
            0 => libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL),
            init => return init as i32,
        };
        if libc::fork() != 0 {
            loop {
                libc::pause();
            }
        }
    }
    0
}

/// The process's pid for the tester, whose /proc it has.
pub fn outer_pid() -> io::Result<i64> {
    std::fs::read_link("/proc/self")?.to_string_lossy().parse().map_err(io::Error::other)
}

pub fn install(filter: Filter) {
    let fail = SeccompAction::Errno(libc::ENOSYS as u32);
    match filter {
        Filter::Fails => answer(&[libc::SYS_get_robust_list], fail.clone()),
        Filter::Traps => {
            answer(&[libc::SYS_get_robust_list, libc::SYS_futex_waitv], SeccompAction::Trap);
        }
    }
    // The C library makes this call in every new thread, and would die of a trap.
    answer(&[libc::SYS_set_robust_list], fail);
}

fn answer(calls: &[i64], action: SeccompAction) {
    let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, architecture).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}
