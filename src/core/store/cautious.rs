//! Asking the kernel something that a seccomp filter may kill for.
#![allow(unsafe_code)]

use crate::sys::arch::system_call;
use crate::sys::trap::{is_filtered, surviving_traps};
use libc::c_long;

/// The answer of `question`, which counts as false if asking is fatal. Under a filter it runs in a
/// child that shares no memory, sends no signal and dumps no core, so the program notices nothing.
/// `None` means that no child could be had just now.
pub fn cautiously(question: impl Fn() -> bool) -> Option<bool> {
    if !is_filtered() {
        return Some(question());
    }
    let fork = || {
        let (how, all) = (libc::SIG_SETMASK as usize, u64::MAX);
        // SAFETY: the child runs only this closure, on its own copy of the stack, and then exits.
        unsafe {
            let child = system_call(libc::SYS_clone, [0; 6]);
            if child == 0 {
                system_call(libc::SYS_rt_sigprocmask, [how, &raw const all as usize, 0, 8, 0, 0]);
                system_call(libc::SYS_prctl, [libc::PR_SET_DUMPABLE as usize, 0, 0, 0, 0, 0]);
                system_call(libc::SYS_exit_group, [usize::from(!question()), 0, 0, 0, 0, 0]);
            }
            child
        }
    };
    let (child, mut status) = (surviving_traps(fork), -1);
    let arguments = [child as usize, &raw mut status as usize, libc::__WALL as usize, 0, 0, 0];
    // SAFETY: the kernel writes only `status`.
    let is_interrupted =
        || unsafe { system_call(libc::SYS_wait4, arguments) } == -c_long::from(libc::EINTR);
    while child > 0 && is_interrupted() {}
    (status != -1).then_some(status == 0)
}

/// Whether no file system that can hold a file has this device number, in any mount namespace. Only
/// `ustat` tells that, which aarch64 lacks and Docker forbids.
pub fn is_surely_unmounted(device: u64) -> bool {
    #[cfg(target_arch = "x86_64")]
    return cautiously(|| {
        // The first two words are the free blocks and the free inodes. The kernel's own file
        // systems, to which the number may have gone, report none of either.
        let mut report = [0u64; 4];
        let arguments = [device as usize, report.as_mut_ptr() as usize, 0, 0, 0, 0];
        // SAFETY: the kernel writes a `struct ustat`, which has the size of `report`.
        let result = unsafe { system_call(libc::SYS_ustat, arguments) };
        result == -c_long::from(libc::EINVAL) || (result, report[0], report[1]) == (0, 0, 0)
    }) == Some(true);
    #[cfg(not(target_arch = "x86_64"))]
    {
        let _ = device;
        false
    }
}
