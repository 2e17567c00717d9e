//! A proxy's copy of a call's buffer, which ends where the program's readable memory did.
//!
//! A page that faults lies right behind it. So the core meets the faults that it would have met
//! in the program, and it alone decides whether `EFAULT` or some other error comes first.
#![allow(unsafe_code)]

use std::io;

use memmap2::{MmapMut, MmapOptions};
use rustix::mm::{MprotectFlags, mprotect};

use super::protocol::{Buffer, Output};

/// A multiple of every page size.
const GUARD: usize = 1 << 16;
/// No semaphore has this in both its bytes.
const UNWRITTEN: u8 = 0xff;

pub struct Window(MmapMut);

impl Window {
    /// Large enough for all but huge messages and sets.
    pub fn usual() -> io::Result<Self> {
        Self::new(GUARD)
    }

    pub fn new(room: usize) -> io::Result<Self> {
        let room = room.next_multiple_of(GUARD);
        let mut memory = MmapOptions::new().len(room + GUARD).no_reserve_swap().map_anon()?;
        // SAFETY: the guard is ours, and no method here touches it.
        unsafe { mprotect(memory.as_mut_ptr().add(room).cast(), GUARD, MprotectFlags::empty()) }?;
        Ok(Self(memory))
    }

    pub fn fits(&self, buffer: &Buffer) -> bool {
        buffer.room <= self.0.len() - GUARD
    }

    /// Lays a buffer out, and returns its address.
    pub fn fill(&mut self, buffer: &Buffer) -> usize {
        let room = self.room_for(buffer);
        if buffer.output == Output::Values {
            room.fill(UNWRITTEN);
        }
        room[..buffer.start.len()].copy_from_slice(&buffer.start);
        room.as_mut_ptr() as usize
    }

    /// What a call with this result has written.
    pub fn output(&mut self, buffer: &Buffer, result: i64) -> Vec<u8> {
        let room = self.room_for(buffer);
        let length = match buffer.output {
            Output::Nothing => 0,
            Output::All => room.len(),
            Output::Message => size_of::<i64>() + result as usize,
            Output::Values => 2 * room.chunks(2).take_while(|it| *it != [UNWRITTEN; 2]).count(),
        };
        room[..length].to_vec()
    }

    fn room_for(&mut self, buffer: &Buffer) -> &mut [u8] {
        let end = self.0.len() - GUARD;
        &mut self.0[end - buffer.room..end]
    }
}
