//! The child process that makes a history's calls on one side.
//!
//! It reads the history as JSON from standard input, and writes each call's outcome as four bytes.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::{fs, ptr};

use anyhow::{Context, Result};
use clap::Subcommand;
use libc::{IPC_PRIVATE, IPC_RMID};
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;
use syscalls::{Sysno, syscall};

use super::direct;
use super::history::{History, Slots, Step};
use super::id::Kind;
use crate::library;

pub const PERMISSIONS: i32 = 0o600;

#[derive(Subcommand)]
pub enum Role {
    Shim { library: PathBuf },
    Kernel,
}

pub enum Call {
    Create(Kind),
    Remove(Kind, i32),
}

pub fn play(role: &Role) -> Result<()> {
    let history: History = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    match role {
        Role::Shim { library } if library::IS_PRELOADABLE => {
            library::expect_loaded(library)?;
            play_with(&history, through_libc)
        }
        Role::Shim { .. } => {
            let caller = direct::join()?;
            play_with(&history, |call| direct::make(&caller, call))
        }
        Role::Kernel => {
            enter_fresh_namespace(history.limit)?;
            play_with(&history, on_kernel)
        }
    }
}

fn play_with(history: &History, make: impl Fn(Call) -> i32) -> Result<()> {
    let mut outcomes = BufWriter::with_capacity(1 << 15, io::stdout().lock());
    let mut slots = Slots::default();
    for step in history.steps() {
        let outcome = match step {
            Step::Create { kind, slot } => {
                let id = make(Call::Create(kind));
                slots.set(slot, kind, id);
                id
            }
            Step::Remove { slot } => {
                let (kind, id) = slots.get(slot);
                make(Call::Remove(kind, id))
            }
        };
        outcomes.write_all(&outcome.to_ne_bytes())?;
    }
    Ok(outcomes.flush()?)
}

#[allow(unsafe_code)]
fn through_libc(call: Call) -> i32 {
    // SAFETY: the only pointers are null ones, which IPC_RMID does not use.
    let result = unsafe {
        match call {
            Call::Create(Kind::Msg) => libc::msgget(IPC_PRIVATE, PERMISSIONS),
            Call::Create(Kind::Sem) => libc::semget(IPC_PRIVATE, 1, PERMISSIONS),
            Call::Create(Kind::Shm) => libc::shmget(IPC_PRIVATE, 1, PERMISSIONS),
            Call::Remove(Kind::Msg, id) => libc::msgctl(id, IPC_RMID, ptr::null_mut()),
            Call::Remove(Kind::Sem, id) => libc::semctl(id, 0, IPC_RMID),
            Call::Remove(Kind::Shm, id) => libc::shmctl(id, IPC_RMID, ptr::null_mut()),
        }
    };
    if result < 0 {
        -io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)
    } else {
        result
    }
}

/// Goes around libc, so that no preload can answer for the kernel, even one in /etc/ld.so.preload.
#[allow(unsafe_code)]
fn on_kernel(call: Call) -> i32 {
    // SAFETY: as in `through_libc`.
    let result = unsafe {
        match call {
            Call::Create(Kind::Msg) => syscall!(Sysno::msgget, IPC_PRIVATE, PERMISSIONS),
            Call::Create(Kind::Sem) => syscall!(Sysno::semget, IPC_PRIVATE, 1, PERMISSIONS),
            Call::Create(Kind::Shm) => syscall!(Sysno::shmget, IPC_PRIVATE, 1, PERMISSIONS),
            Call::Remove(Kind::Msg, id) => syscall!(Sysno::msgctl, id, IPC_RMID, 0),
            Call::Remove(Kind::Sem, id) => syscall!(Sysno::semctl, id, 0, IPC_RMID, 0),
            Call::Remove(Kind::Shm, id) => syscall!(Sysno::shmctl, id, IPC_RMID, 0),
        }
    };
    result.map_or_else(|errno| -errno.into_raw(), |id| id as i32)
}

fn enter_fresh_namespace(limit: Option<u32>) -> Result<()> {
    if unshare(UnshareFlags::NEWIPC).is_err() {
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWIPC)
            .context("cannot create an IPC namespace")?;
        // Only raising the limit needs us to be root in there, and that reports its own failure.
        let _ = fs::write("/proc/self/uid_map", format!("0 {uid} 1"))
            .and_then(|()| fs::write("/proc/self/setgroups", "deny"))
            .and_then(|()| fs::write("/proc/self/gid_map", format!("0 {gid} 1")));
    }
    let Some(limit) = limit else { return Ok(()) };
    raise_limit(limit).context("cannot raise kernel.msgmni")
}

#[allow(unsafe_code)]
fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: the hazard is in unsharing the descriptor table, which is never asked for.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// With raw calls, for the same reason as `on_kernel`.
fn raise_limit(limit: u32) -> io::Result<()> {
    use rustix::fs::{Mode, OFlags, open};
    let file = open("/proc/sys/kernel/msgmni", OFlags::WRONLY, Mode::empty())?;
    Ok(rustix::io::write(file, limit.to_string().as_bytes()).map(drop)?)
}
