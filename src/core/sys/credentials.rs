//! Who the calling thread is.
#![allow(unsafe_code)]

use super::arch::system_call;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
pub use rustix::thread::CapabilitySet as Capability;

/// Set once the program calls `setfsgid`. Until then the file-system gid is the effective one, and
/// asking for it is avoided because sandboxes kill for that call.
pub static FSGID_DIFFERS: AtomicBool = AtomicBool::new(false);

const CACHED_GROUPS: usize = 32;

#[derive(Clone, Copy)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    fsgid: u32,
    capabilities: Capability,
    /// The supplementary groups, unless there are more than fit.
    groups: Option<(u8, [u32; CACHED_GROUPS])>,
}

impl Credentials {
    pub fn current() -> Self {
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
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(capability)
    }

    pub fn is_in_group(&self, gid: u32) -> bool {
        gid == self.fsgid
            || match &self.groups {
                Some((count, groups)) => groups[..usize::from(*count)].contains(&gid),
                None => is_among_many_groups(gid),
            }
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

#[cold]
fn is_among_many_groups(gid: u32) -> bool {
    const NGROUPS_MAX: usize = 65536;
    memmap2::MmapMut::map_anon(NGROUPS_MAX * size_of::<u32>()).is_ok_and(|mut room| {
        // SAFETY: any four bytes are a `u32`.
        let (_, groups, _) = unsafe { room.align_to_mut() };
        read_groups(groups).is_some_and(|count| groups[..count].contains(&gid))
    })
}
