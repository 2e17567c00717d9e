//! The namespaces that stand in for the kernel's after `unshare(CLONE_NEWIPC)`.
//!
//! One is created at its first use, so that a sandbox with its own `/dev/shm` keeps it there, and
//! one that uses no IPC leaves nothing. Its name, `unshared-PID-USER-IPC-RANDOM`, has the numbers
//! of three of the kernel's namespaces: it may go once no process is in `IPC`, and a process in
//! `PID` and `USER` can see whether that is so.

use super::location::home_uid;
use super::{Absence, Binding, Request, Result, Ticket, failed_to};
use crate::sys::text::parse;
use core::fmt::Write;

const PREFIX: &str = "unshared-";

/// The number of one of the kernel's namespaces, by its link in /proc. Zero means unknown.
pub fn space_behind(link: impl rustix::path::Arg) -> u64 {
    // gVisor makes up a small number at each look-up, which says nothing.
    const LEAST_REAL: u64 = 0xE000_0000;
    rustix::fs::stat(link).ok().map(|it| it.st_ino).filter(|&it| it >= LEAST_REAL).unwrap_or(0)
}

pub fn own_ipc_space() -> u64 {
    space_behind(c"/proc/thread-self/ns/ipc")
}

/// The PID and user namespaces that a process looks out from.
#[derive(Clone, Copy)]
pub struct Viewpoint([u64; 2]);

impl Viewpoint {
    const INITIAL: [u64; 2] = [0xEFFF_FFFC, 0xEFFF_FFFD];

    pub fn own() -> Self {
        Self([c"/proc/self/ns/pid", c"/proc/self/ns/user"].map(space_behind))
    }

    /// Whether everything that `other` sees is surely seen from here.
    pub fn covers(self, other: Self) -> bool {
        (0..2).all(|at| self.0[at] != 0 && [other.0[at], Self::INITIAL[at]].contains(&self.0[at]))
    }
}

/// What the name of such a namespace says.
pub struct Unshared {
    pub viewpoint: Viewpoint,
    pub ipc_space: u64,
}

impl Unshared {
    pub fn parse(name_or_path: &[u8]) -> Option<Self> {
        let name = name_or_path.rsplit(|&byte| byte == b'/').next()?;
        let mut parts = name.strip_prefix(PREFIX.as_bytes())?.split(|&byte| byte == b'-');
        let mut number = || parse(parts.next()?);
        let (viewpoint, ipc_space) = (Viewpoint([number()?, number()?]), number()?);
        Ticket::parse(parts.next()?).and(Some(Self { viewpoint, ipc_space }))
    }
}

/// What a process must note before it unshares, since it may be a stranger to itself afterwards.
#[derive(Clone, Copy)]
pub struct Departure {
    pub ipc_space: u64,
    viewpoint: Viewpoint,
    uid: u32,
}

impl Departure {
    pub fn from(request: &Request) -> Self {
        // The outer sandbox's viewpoint outlasts the one inside it.
        let viewpoint =
            Unshared::parse(&request.name).map_or_else(Viewpoint::own, |it| it.viewpoint);
        Self { ipc_space: own_ipc_space(), viewpoint, uid: home_uid() }
    }

    /// Makes the empty request `new` ask for a fresh namespace in the store that `old` uses.
    pub fn arrive(self, old: &Request, ipc_space: u64, new: &mut Request) -> Result<()> {
        let random = || Ticket::random().map_err(failed_to("choose its name"));
        // With no store in sight, a plain name leaves the search to each first call.
        match old.find_home(&mut new.name, self.uid, Absence::Create) {
            Ok(()) => _ = new.name.push(b"/"),
            Err(_) => new.name.truncate(0),
        }
        let Viewpoint([pid_space, user_space]) = self.viewpoint;
        let _ = write!(new.name, "{PREFIX}{pid_space}-{user_space}-{ipc_space}-");
        new.name.push(&random()?);
        new.store.push(&old.store);
        new.temporary.push(&old.temporary);
        (new.ticket, new.binding, new.extended) =
            (Some(random()?), Binding::Reserved, old.extended);
        Ok(())
    }
}
