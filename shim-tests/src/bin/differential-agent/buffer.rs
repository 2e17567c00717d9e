//! Memory to pass to calls, good and bad, and the record of what a call wrote there.

use std::ffi::c_void;
use std::{io, ptr, slice};

use crate::protocol::{Outcome, Pointer};

/// No object is ever large enough for a call to touch more than this.
pub const MAX_BYTES: usize = 1 << 16;
/// The size of the accessible area, and of the inaccessible one after it.
const AREA: usize = 2 * MAX_BYTES;
/// How far either side of a buffer is watched for stray writes.
const MARGIN: usize = 64;
const CANARY: u8 = 0xa5;

pub struct Buffers {
    start: *mut u8,
}

impl Buffers {
    pub fn new() -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping disturbs nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), 2 * AREA, libc::PROT_NONE, flags, -1, 0) };
        assert_ne!(start, libc::MAP_FAILED, "mmap: {}", io::Error::last_os_error());
        let mut buffers = Self { start: start.cast() };
        buffers.protect(libc::PROT_READ | libc::PROT_WRITE);
        buffers
    }

    pub fn inaccessible(&self) -> *mut c_void {
        self.start.wrapping_add(AREA).cast()
    }

    /// Runs `call` on a buffer that holds `contents`, and adds what it wrote to its outcome.
    pub fn lend(
        &mut self,
        pointer: Pointer,
        contents: &[u8],
        call: impl FnOnce(*mut c_void) -> Outcome,
    ) -> Outcome {
        let offset = match pointer {
            Pointer::Null => return call(ptr::null_mut()),
            Pointer::Inaccessible => return call(self.inaccessible()),
            Pointer::Good | Pointer::ReadOnly => MARGIN,
            Pointer::Unaligned => MARGIN + 1,
            Pointer::AtEdge => AREA - contents.len(),
            Pointer::PastEdge => AREA - contents.len().saturating_sub(1),
        };
        let watched = offset - MARGIN..AREA.min(offset + contents.len() + MARGIN);
        let mut before = [&[CANARY; MARGIN], contents, &[CANARY; MARGIN]].concat();
        before.truncate(watched.len());
        self.bytes()[watched.clone()].copy_from_slice(&before);

        if pointer == Pointer::ReadOnly {
            self.protect(libc::PROT_READ);
        }
        let mut outcome = call(self.start.wrapping_add(offset).cast());
        if pointer == Pointer::ReadOnly {
            self.protect(libc::PROT_READ | libc::PROT_WRITE);
        }

        let after = &self.bytes()[watched];
        outcome.wrote_before_buffer = after[..MARGIN] != before[..MARGIN];
        let (before, after) = (&before[MARGIN..], &after[MARGIN..]);
        // How far a copy gets before it faults depends on the processor.
        let faulted_midway = pointer == Pointer::PastEdge && outcome.errno == libc::EFAULT;
        if !faulted_midway && before != after {
            let last = before.iter().zip(after).rposition(|(old, new)| old != new);
            outcome.written = after[..last.map_or(0, |last| last + 1)].to_vec();
        }
        outcome
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the area is mapped for good, and writable except during a call.
        unsafe { slice::from_raw_parts_mut(self.start, AREA) }
    }

    fn protect(&mut self, protection: i32) {
        // SAFETY: the area is ours, and `&mut self` shows that nothing borrows it.
        let result = unsafe { libc::mprotect(self.start.cast(), AREA, protection) };
        assert_eq!(result, 0, "mprotect: {}", io::Error::last_os_error());
    }
}

/// The contents of a buffer that a call has not written to.
pub fn blank(size: usize) -> Vec<u8> {
    vec![CANARY; size.min(MAX_BYTES)]
}
