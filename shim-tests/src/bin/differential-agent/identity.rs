//! Changes of identity, through the C library as a real program makes them.
//!
//! Only the effective IDs and capabilities change, so the agent can always become root again.

use std::io;

use crate::protocol::Identity;

const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
const UNCHANGED: u32 = u32::MAX;

#[repr(C)]
struct Header {
    version: u32,
    pid: i32,
}

/// Thirty-two capabilities of each set.
#[repr(C)]
#[derive(Default)]
struct Half {
    effective: u32,
    permitted: u32,
    inheritable: u32,
}

unsafe extern "C" {
    fn capget(header: &mut Header, sets: &mut [Half; 2]) -> i32;
    fn capset(header: &mut Header, sets: &[Half; 2]) -> i32;
}

pub fn assume(identity: &Identity) {
    become_root();
    // SAFETY: the pointer and the length are those of one slice; the rest are plain numbers.
    unsafe {
        if let Some(groups) = &identity.groups {
            check(libc::setgroups(groups.len(), groups.as_ptr()));
        }
        check(libc::setegid(identity.gid));
        check(libc::setresuid(UNCHANGED, identity.uid, UNCHANGED));
    }
    set_effective_capabilities(identity.capabilities);
}

pub fn become_root() {
    // SAFETY: both take plain numbers.
    unsafe {
        check(libc::seteuid(0));
        check(libc::setresgid(UNCHANGED, 0, UNCHANGED));
    }
    set_effective_capabilities(u64::MAX);
}

/// Leaves out those that are not permitted.
fn set_effective_capabilities(wanted: u64) {
    let mut header = Header { version: CAPABILITY_VERSION_3, pid: 0 };
    let mut sets = <[Half; 2]>::default();
    // SAFETY: version 3 fills exactly two halves.
    check(unsafe { capget(&mut header, &mut sets) });
    sets[0].effective = sets[0].permitted & wanted as u32;
    sets[1].effective = sets[1].permitted & (wanted >> 32) as u32;
    // SAFETY: version 3 reads exactly two halves.
    check(unsafe { capset(&mut header, &sets) });
}

#[track_caller]
fn check(result: i32) {
    assert_eq!(result, 0, "changing identity: {}", io::Error::last_os_error());
}
