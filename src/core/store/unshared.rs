//! The namespaces that stand in for the kernel's after `unshare(CLONE_NEWIPC)`.
//!
//! One is created at its first use, so that a sandbox with its own `/dev/shm` keeps it there, and
//! one that uses no IPC leaves nothing. Its name, `unshared-PID-USER-IPC-RANDOM`, has the numbers
//! of three of the kernel's namespaces: it may go once no process is in `IPC`, and a process in
//! `PID` and `USER` can see whether that is so.

use super::location::home_uid;
use super::{Absence, Binding, Request, Result, Ticket, failed_to};
use crate::Errno;
use crate::sys::file::{self, File};
use crate::sys::text::{parse, with_path};
use crate::sys::time::{self, SECOND};
use core::ffi::CStr;
use core::fmt::Write;
use rustix::fs::{self, AtFlags, OFlags};

const PREFIX: &str = "unshared-";
const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY);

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

/// Calls `visit` with the name of each such namespace in `home` that surely no process belongs to.
#[inline(never)]
pub fn each_abandoned(home: &[u8], mut visit: impl FnMut(&[u8])) {
    let Ok(home) = with_path(&[home], |path| file::open(path, DIRECTORY)) else { return };
    let (start, mut survey) = (time::coarse(), None);
    let _ = file::each_name(&home, |name| {
        let Some(it) = Unshared::parse(name.to_bytes()).filter(|it| it.ipc_space != 0) else {
            return Ok(());
        };
        // The kernel reuses numbers, so one that is made during the survey could pass for ended.
        let is_earlier = |status: fs::Stat| {
            (status.st_ctime as u64).wrapping_mul(SECOND) + status.st_ctime_nsec < start
        };
        if fs::statat(&home, name, AtFlags::empty()).is_ok_and(is_earlier)
            && let (own, Some(inhabited)) =
                survey.get_or_insert_with(|| (Viewpoint::own(), Spaces::inhabited()))
            && own.covers(it.viewpoint)
            && !inhabited.may_hold(it.ipc_space)
        {
            visit(name.to_bytes());
        }
        Ok(())
    });
}

/// A set of the kernel's namespaces, whose numbers lie close together. A clash only delays a sweep.
struct Spaces([u64; 64]);

impl Spaces {
    /// The IPC namespaces that any thread is in.
    fn inhabited() -> Option<Self> {
        let (mut spaces, processes) = (Self([0; 64]), file::open(c"/proc", DIRECTORY).ok()?);
        let below = |directory: &File, name: &CStr, rest: &[u8]| {
            with_path(&[name.to_bytes(), rest], |path| file::open_at(directory, path, DIRECTORY))
        };
        let listed = file::each_name(&processes, |process| {
            let threads =
                parse::<u32>(process.to_bytes()).map(|_| below(&processes, process, b"/task"));
            match threads {
                Some(Ok(threads)) => {
                    _ = file::each_name(&threads, |thread| {
                        let link = [
                            b"/proc/",
                            process.to_bytes(),
                            b"/task/",
                            thread.to_bytes(),
                            b"/ns/ipc",
                        ];
                        let space = with_path(&link, |link| space_behind(link));
                        spaces.0[space as usize / 64 % 64] |= u64::from(space != 0) << (space % 64);
                        Ok(())
                    })
                }
                Some(Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM))) => {
                    return Err(errno);
                }
                _ => {}
            }
            Ok(())
        });
        listed.ok().map(|()| spaces)
    }

    fn may_hold(&self, space: u64) -> bool {
        self.0[space as usize / 64 % 64] >> (space % 64) & 1 != 0
    }
}

/// What a process saves before it unshares, because `CLONE_NEWUSER` can change its uid.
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
