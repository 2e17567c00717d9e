//! Everything that depends on the processor. Each has a file, and all of them offer the same items.
#![allow(unsafe_code)]

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod processor;

pub use processor::*;

use core::arch::global_asm;
use core::ptr::{from_ref, null};
use libc::{c_int, mcontext_t};
use rustix::io::Errno;

#[cfg(not(all(
    any(target_arch = "aarch64", target_arch = "x86_64"),
    target_os = "linux",
    target_endian = "little",
    target_pointer_width = "64",
)))]
compile_error!("sysvshim supports Linux on x86-64 and aarch64");

/// Divides every [`page_size`].
pub const SMALLEST_PAGE: usize = 4096;

impl<T> core::ops::Deref for PageAligned<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// The size of the zeroed, 64-byte aligned block that [`thread_block`] gives each thread.
pub const THREAD_BLOCK: usize = 1280;

/// How many entry points `signal_entries` makes, and the distance between two of them.
pub const SIGNAL_ENTRIES: usize = 512;
pub const SIGNAL_ENTRY_SIZE: usize = 16;

// Initial-exec thread-local storage. `thread_local!` may allocate on first use.
global_asm!(
    ".pushsection .tbss.sysvshim_thread, \"awT\", @nobits",
    ".balign 64",
    ".globl sysvshim_thread",
    ".hidden sysvshim_thread",
    "sysvshim_thread: .zero {size}",
    ".popsection",
    size = const THREAD_BLOCK,
);

// Labels in the processor's assembly.
unsafe extern "C" {
    fn sysvshim_copy();
    fn sysvshim_copy_failed();
    fn sysvshim_signal_return();
}

/// If `context` stands inside a guarded copy, makes that copy return false when it resumes.
pub fn abandon_copy(context: &mut mcontext_t) -> bool {
    let (start, end) =
        (sysvshim_copy as *const () as u64, sysvshim_copy_failed as *const () as u64);
    let counter = program_counter(context);
    let inside = (start..end).contains(counter);
    if inside {
        *counter = end;
    }
    inside
}

/// The kernel's `struct sigaction`, which is not libc's.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct SignalAction {
    pub handler: usize,
    pub flags: u64,
    restorer: usize,
    pub mask: u64,
}

impl SignalAction {
    pub fn new(handler: usize, flags: c_int, mask: u64) -> Self {
        const SA_RESTORER: u64 = 0x0400_0000;
        let restorer = sysvshim_signal_return as *const () as usize;
        Self { handler, flags: u64::from(flags as u32) | SA_RESTORER, restorer, mask }
    }
}

/// Returns the signal's action and installs `new`, unseen by libc and by any preload.
///
/// # Safety
/// The handler in `new` must be fit to be called as its flags say.
pub unsafe fn swap_signal_action(
    signal: c_int,
    new: Option<&SignalAction>,
) -> Result<SignalAction, Errno> {
    let (new, mut old) = (new.map_or(null(), from_ref), SignalAction::default());
    let arguments = [signal as usize, new as usize, &raw mut old as usize, size_of::<u64>(), 0, 0];
    // SAFETY: both actions are ours, and the caller vouches for the handler.
    match unsafe { system_call(libc::SYS_rt_sigaction, arguments) } {
        0 => Ok(old),
        failure => Err(Errno::from_raw_os_error(-failure as c_int)),
    }
}
