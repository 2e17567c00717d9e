//! Segments in the kernel's own shared memory, behind our IDs.
//!
//! In a container the kernel's IPC namespace has the same life and reach as /dev/shm, and a disk has
//! neither. So this is the best place for a segment that the store should not hold.
//!
//! The empty file `kernel.N` is made before the segment, so that removing the namespace finds it
//! whenever its creator is killed. The segment's key follows from N and from the identity of the
//! state file. So a copy of the namespace, or a process in another IPC namespace, finds nothing.
#![allow(unsafe_code)]

use crate::memory::{View, digest};
use crate::store::unshared::own_ipc_space;
use crate::store::{Files, cautiously};
use crate::sys::abi::{IpcPerm, SHM_DEST, ShmidDs};
use crate::sys::arch::system_call;
use crate::sys::file;
use crate::sys::trap::is_filtered;
use crate::{Errno, Result};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use libc::{SYS_shmat, SYS_shmctl, SYS_shmget, c_long};
use rustix::fs::OFlags;

pub const MARKER: &str = "kernel";

/// The sixth argument of every System V call that the library really makes. A supervisor lets such
/// calls through.
pub const KERNEL_MARK: u64 = u64::from_be_bytes(*b"sysvshim");

/// A command of `shmctl` that Linux answers with `EINVAL`, and we with `ENOSYS`. It shows whether a
/// supervisor would send the library's own calls back to it.
pub const PROBE: i32 = 0x7379;

/// # Safety
/// The arguments must suit the call.
unsafe fn ask(number: c_long, [a, b, c]: [usize; 3]) -> Result<usize> {
    // SAFETY: passed on to the caller.
    let result = unsafe { system_call(number, [a, b, c, 0, 0, KERNEL_MARK as usize]) };
    // SAFETY: this only clears a register, so that the mark cannot reach a call of the program's.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("", in("r9") 0, options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("", in("x5") 0, options(nomem, nostack));
    }
    match result {
        -4095..0 => Err(Errno::from_raw_os_error(-result as i32)),
        _ => Ok(result as usize),
    }
}

fn get(key: i32, size: u64, flags: i32) -> Result<i32> {
    // SAFETY: it takes no pointer.
    unsafe { ask(SYS_shmget, [key as usize, size as usize, flags as usize]) }.map(|id| id as i32)
}

fn control(id: i32, command: i32, status: &mut ShmidDs) -> Result<()> {
    // SAFETY: the buffer has the kernel's layout, and is large enough for every command.
    unsafe { ask(SYS_shmctl, [id as usize, command as usize, &raw mut *status as usize]) }.map(drop)
}

/// Makes a `shmctl` that needs no buffer.
pub fn command(id: i32, command: i32) -> Result<()> {
    control(id, command, &mut ShmidDs::default())
}

/// # Safety
/// With `SHM_REMAP`, nothing may refer any more to what the segment replaces.
pub unsafe fn attach(id: i32, address: usize, flags: i32) -> Result<usize> {
    // SAFETY: passed on to the caller.
    unsafe { ask(SYS_shmat, [id as usize, address, flags as usize]) }
}

/// Whether this process may use the kernel's shared memory. The answer is kept until the process
/// first comes under a seccomp filter.
pub fn is_open() -> bool {
    static KNOWN: AtomicU8 = AtomicU8::new(0);
    let is_filtered = is_filtered();
    let entry = |is_open: bool| 4 | u8::from(is_filtered) << 1 | u8::from(is_open);
    if KNOWN.load(Relaxed) | 1 != entry(true) {
        let Some(is_open) = cautiously(answers) else {
            return false;
        };
        KNOWN.store(entry(is_open), Relaxed);
    }
    KNOWN.load(Relaxed) == entry(true)
}

/// Makes each call in a way that changes nothing.
fn answers() -> bool {
    // SAFETY: no segment has that ID.
    let attached = unsafe { attach(-1, 0, 0) };
    let errors = [get(libc::IPC_PRIVATE, 0, 0).err(), attached.err(), command(0, PROBE).err()];
    // Under this setting, the kernel would destroy a segment as soon as nothing has it attached.
    // These flags have a supervisor open the kernel's own file.
    let (setting, mut value) = (c"/proc/sys/kernel/shm_rmid_forced", [0]);
    let _ = file::open(setting, OFlags::RDONLY | OFlags::NOCTTY)
        .and_then(|it| rustix::io::read(it, &mut value));
    let is_forced = value == *b"1";
    errors == [Some(Errno::INVAL); 3] && !is_forced
}

fn key(identity: u64, number: u64) -> i32 {
    (digest(&[identity, number]) >> 32) as i32 | 1
}

/// Creates the segment with this number, and returns the kernel's ID for it.
pub fn create(view: View, number: u64, length: u64, flags: i32, owner: &IpcPerm) -> Result<i32> {
    view.files().mark(MARKER, number)?;
    let flags = flags | libc::IPC_CREAT | libc::IPC_EXCL | (owner.mode & 0o777) as i32;
    let id = get(key(view.identity(), number), length, flags)
        .inspect_err(|_| _ = view.files().remove(MARKER, number))?;
    set_permissions(id, owner).map(|()| id)
}

pub fn set_permissions(id: i32, owner: &IpcPerm) -> Result<()> {
    control(id, libc::IPC_SET, &mut ShmidDs { perm: *owner, ..ShmidDs::default() })
}

/// The kernel's ID for the segment with this number.
pub fn find(view: View, number: u64) -> Option<i32> {
    is_open().then(|| get(key(view.identity(), number), 0, 0).ok())?
}

/// Whether `id` is still the segment that was made in `ipc_space`, now that it has lost its key.
pub fn is_removed_one(id: i32, ipc_space: u64, length: u64) -> bool {
    let mut status = ShmidDs::default();
    is_open()
        && own_ipc_space() == ipc_space
        && control(id, libc::IPC_STAT, &mut status).is_ok()
        && (status.segsz, status.perm.mode & SHM_DEST) == (length, SHM_DEST)
}

/// Has the kernel destroy the segment with its last attachment. Returns false if this process could
/// not do that, but another may.
pub fn remove(files: &Files, identity: u64, number: u64) -> bool {
    if files.status(MARKER, number).is_err() && files.space().is_ok() {
        return true;
    }
    let is_removed = is_open()
        && match get(key(identity, number), 0, 0) {
            Ok(id) => command(id, libc::IPC_RMID).is_ok(),
            Err(errno) => errno == Errno::NOENT,
        };
    is_removed && files.remove(MARKER, number).is_ok()
}

/// Removes the segments of a namespace that is about to be deleted, and which may be damaged.
pub fn remove_all(files: &Files, identity: u64) {
    let _ = files.each_number(MARKER, |number| _ = remove(files, identity, number));
}
