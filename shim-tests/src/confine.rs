//! Keeps a child away from the host's System V IPC.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::is_root;

/// The numbers of the twelve System V system calls.
pub const SYSTEM_V_CALLS: [i64; 12] = [
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmdt,
    libc::SYS_shmctl,
];

/// Restrictions on a command, which all its descendants inherit.
pub trait Confine {
    /// Answers each of these system calls with `action`. Implies `no_new_privs`.
    fn filter_calls(&mut self, calls: &[i64], action: SeccompAction) -> &mut Self;

    /// Runs in an empty IPC namespace with default limits, as root. For a caller that is not root,
    /// that is the root of a new user namespace with one uid.
    fn fresh_ipc_namespace(&mut self) -> &mut Self;

    /// Kills with `SIGSYS` any process that makes a System V system call.
    fn forbid_kernel_ipc(&mut self) -> &mut Self {
        self.filter_calls(&SYSTEM_V_CALLS, SeccompAction::KillProcess)
    }
}

impl Confine for Command {
    fn filter_calls(&mut self, calls: &[i64], action: SeccompAction) -> &mut Self {
        let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
        let architecture = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, architecture);
        let program = BpfProgram::try_from(filter.unwrap()).unwrap();
        let install =
            move || seccompiler::apply_filter(&program).map_err(|_| io::Error::last_os_error());
        // SAFETY: `install` makes two system calls, and neither allocates nor locks.
        unsafe { self.pre_exec(install) }
    }

    fn fresh_ipc_namespace(&mut self) -> &mut Self {
        let uid_map = format!("0 {} 1", geteuid().as_raw());
        let gid_map = format!("0 {} 1", getegid().as_raw());
        let enter = move || {
            if !is_root() {
                unshare(UnshareFlags::NEWUSER)?;
                write_setting(c"/proc/self/setgroups", "deny")?;
                write_setting(c"/proc/self/uid_map", &uid_map)?;
                write_setting(c"/proc/self/gid_map", &gid_map)?;
            }
            unshare(UnshareFlags::NEWIPC)
        };
        // SAFETY: `enter` only makes system calls, on strings that were built before the fork.
        unsafe { self.pre_exec(enter) }
    }
}

fn unshare(namespace: UnshareFlags) -> io::Result<()> {
    // SAFETY: the hazard is `UnshareFlags::FILES`, and the callers pass only namespaces.
    Ok(unsafe { unshare_unsafe(namespace) }?)
}

fn write_setting(path: &CStr, text: &str) -> io::Result<()> {
    let file = rustix::fs::open(path, OFlags::WRONLY, Mode::empty())?;
    rustix::io::write(file, text.as_bytes())?;
    Ok(())
}
