//! On whose behalf calls are made. The core is handed this, and never asks the kernel who calls.
#![allow(unsafe_code)]

pub mod mapping;

use super::arch::system_call;
use super::process::{Birth, Pid};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use mapping::{GROUPS, USERS};
pub use rustix::thread::CapabilitySet as Capability;

/// Set once the program calls `setfsgid`. Until then the file-system gid is the effective one, and
/// asking for it is avoided because sandboxes kill for that call.
pub static FSGID_DIFFERS: AtomicBool = AtomicBool::new(false);

const CACHED_GROUPS: usize = 32;

#[derive(Clone, Copy)]
pub struct Identity {
    pub pid: Pid,
    pub credentials: Credentials,
    pub details: &'static dyn Details,
}

/// What is slow to find out about a process, and seldom needed.
pub trait Details: Sync {
    fn birth(&self) -> Birth;
    fn real_uid(&self) -> u32;
    fn memlock_limit(&self) -> Option<u64>;
    /// Asked only where [`Credentials`] had no room for all the supplementary groups.
    fn has_group(&self, gid: u32) -> bool;
}

/// Its IDs are as objects store them, which differs from what a user namespace shows.
#[derive(Clone, Copy)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    fsgid: u32,
    capabilities: Capability,
    /// The supplementary groups, unless there are more than fit.
    groups: Option<(u8, [u32; CACHED_GROUPS])>,
}

impl Identity {
    /// The calling thread's, in the process `pid`.
    pub fn own(pid: Pid) -> Self {
        Self { pid, credentials: Credentials::own(), details: &OwnDetails }
    }

    pub fn is_in_group(&self, gid: u32) -> bool {
        gid == self.credentials.fsgid
            || match &self.credentials.groups {
                Some((count, groups)) => groups[..usize::from(*count)].contains(&gid),
                None => self.details.has_group(GROUPS.inside(gid)),
            }
    }
}

impl Credentials {
    /// From the effective IDs and capabilities.
    pub fn new(uid: u32, gid: u32, fsgid: u32, capabilities: Capability, groups: &[u32]) -> Self {
        let mut cached = [0; CACHED_GROUPS];
        let room = cached.get_mut(..groups.len()).map(|room| room.copy_from_slice(groups));
        let groups = room.map(|()| (groups.len() as u8, cached));
        Self { uid, gid, fsgid, capabilities, groups }.outside()
    }

    fn outside(mut self) -> Self {
        self.uid = USERS.outside(self.uid);
        let groups = self.groups.iter_mut().flat_map(|(count, all)| &mut all[..(*count).into()]);
        groups.chain([&mut self.gid, &mut self.fsgid]).for_each(|gid| *gid = GROUPS.outside(*gid));
        self
    }

    pub fn own() -> Self {
        let gid = rustix::process::getegid().as_raw();
        let mut groups = [0; CACHED_GROUPS];
        Self {
            uid: rustix::process::geteuid().as_raw(),
            gid,
            fsgid: if FSGID_DIFFERS.load(Relaxed) { fsgid() } else { gid },
            capabilities: rustix::thread::capabilities(None)
                .map_or(Capability::empty(), |sets| sets.effective),
            groups: read_groups(&mut groups).map(|count| (count as u8, groups)),
        }
        .outside()
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(capability)
    }
}

/// Whether this process, or a program that it starts, can become another user without the help of
/// a setuid file. The root of a user namespace that maps only one uid cannot.
pub fn may_change_user() -> bool {
    let has_one_uid = || {
        let mut buffer = [0; 64];
        let map = super::file::read(c"/proc/self/uid_map", &mut buffer).unwrap_or_default();
        map.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).skip(2).eq([b"1"])
    };
    let capabilities = rustix::thread::capabilities(None);
    let is_capable = capabilities.is_ok_and(|sets| sets.permitted.contains(Capability::SETUID));
    (is_capable && !has_one_uid()) || rustix::process::getuid() != rustix::process::geteuid()
}

/// Whether a setuid program would keep its rights under a supervisor that this process starts.
pub fn may_supervise_privileged() -> bool {
    use rustix::process::{getegid, geteuid, getgid, getuid};
    let needed = Capability::SYS_PTRACE | Capability::SYS_ADMIN;
    let is_capable =
        rustix::thread::capabilities(None).is_ok_and(|it| it.effective.contains(needed));
    is_capable && getuid().is_root() && geteuid().is_root() && getgid() == getegid()
}

struct OwnDetails;

impl Details for OwnDetails {
    fn birth(&self) -> Birth {
        Birth::own()
    }

    fn real_uid(&self) -> u32 {
        rustix::process::getuid().as_raw()
    }

    fn memlock_limit(&self) -> Option<u64> {
        rustix::process::getrlimit(rustix::process::Resource::Memlock).current
    }

    fn has_group(&self, gid: u32) -> bool {
        const NGROUPS_MAX: usize = 65536;
        memmap2::MmapMut::map_anon(NGROUPS_MAX * size_of::<u32>()).is_ok_and(|mut room| {
            // SAFETY: any four bytes are a `u32`.
            let (_, groups, _) = unsafe { room.align_to_mut() };
            read_groups(groups).is_some_and(|count| groups[..count].contains(&gid))
        })
    }
}

fn fsgid() -> u32 {
    // SAFETY: with an invalid gid the call changes nothing and returns the current one.
    unsafe { system_call(libc::SYS_setfsgid, [u32::MAX as usize, 0, 0, 0, 0, 0]) as u32 }
}

fn read_groups(groups: &mut [u32]) -> Option<usize> {
    let arguments = [groups.len(), groups.as_mut_ptr() as usize, 0, 0, 0, 0];
    // SAFETY: the kernel writes at most `groups.len()` entries.
    unsafe { system_call(libc::SYS_getgroups, arguments) }.try_into().ok()
}
