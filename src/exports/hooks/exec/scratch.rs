//! Room for a child's environment, where neither the heap nor much stack may be used.

use crate::call::{self, Scratch};
use core::{ptr, slice};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

const ON_STACK: usize = 160;

/// Calls `f` with `count` zeroed words, unless there is no memory for them.
pub fn with_words<R>(count: usize, f: impl FnOnce(&mut [usize]) -> R) -> Option<R> {
    if count <= ON_STACK {
        return Some(f(&mut [0; ON_STACK][..count]));
    }
    // A vfork child that execs leaves its mapping behind in its parent, where the next one finds
    // it.
    let (latest, process) = (call::scratch(), rustix::process::getpid().as_raw_pid());
    if latest.get().process != process {
        unmap(latest.take());
    }
    let (length, access) = (count * size_of::<usize>(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the kernel chooses a free place.
    let start =
        unsafe { mmap_anonymous(ptr::null_mut(), length, access, MapFlags::PRIVATE) }.ok()?;
    let outer = latest.replace(Scratch { start: start as usize, length, process });
    // SAFETY: the mapping is new, and holds that many words.
    let result = f(unsafe { slice::from_raw_parts_mut(start.cast(), count) });
    unmap(latest.replace(outer));
    Some(result)
}

fn unmap(Scratch { start, length, .. }: Scratch) {
    if length > 0 {
        // SAFETY: we mapped it, and whoever used it has returned or has left this address space.
        let _ = unsafe { munmap(start as _, length) };
    }
}
