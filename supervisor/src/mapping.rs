//! Mapping a segment into a thread's memory, and understanding its own calls that undo that.

use std::ops::Range;

use libc::{MAP_ANONYMOUS, MAP_PRIVATE, PROT_READ, PROT_WRITE};
use nix::Result;
use nix::errno::Errno;

use super::call::Syscall;
use super::held::{Held, Known};
use super::layout::array;
use super::memory::Memory;
use super::proxy::protocol::{Mapping, Rearrangement};

/// The results below zero that are errors. The others are addresses.
const ERRORS: Range<i64> = -4095..0;
/// A 32-bit thread needs this for a file past 2 GiB. libc says zero for a 64-bit one.
const O_LARGEFILE: i32 = rustix::fs::OFlags::LARGEFILE.bits() as i32;

/// Has the thread open a segment's file and map it. The inner error is `shmat`'s.
pub async fn map(held: &mut Held<'_>, mapping: &Mapping) -> Result<Result<u64>> {
    if !held.can_pass(mapping.length) {
        return Ok(Err(Errno::ENOMEM));
    }
    let Ok(file) = open(held, mapping).await? else { return Ok(Err(Errno::ENOMEM)) };
    let placement = match mapping.address {
        Some(_) if mapping.may_replace => libc::MAP_FIXED,
        Some(_) => libc::MAP_FIXED_NOREPLACE,
        None => 0,
    };
    let (address, flags) = (mapping.address.unwrap_or(0), libc::MAP_SHARED | placement);
    let arguments = [address, mapping.length, mapping.protection as u64, flags as u64, file, 0];
    let start = outcome(held.inject(Syscall::Mmap, arguments).await?);
    held.inject(Syscall::Close, [file, 0, 0, 0, 0, 0]).await?;
    Ok(start.map_err(|errno| if errno == Errno::EEXIST { Errno::EINVAL } else { errno }))
}

pub async fn unmap(held: &mut Held<'_>, range: Range<u64>) -> Result<()> {
    held.inject(Syscall::Munmap, [range.start, range.end - range.start, 0, 0, 0, 0]).await.map(drop)
}

/// The path goes in a page of its own, because a goroutine's stack has no room to borrow.
async fn open(held: &mut Held<'_>, mapping: &Mapping) -> Result<Result<u64>> {
    let path = [&mapping.path[..], b"\0"].concat();
    let (length, protection, flags) =
        (path.len() as u64, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    let arguments = [0, length, protection as u64, flags as u64, 0, 0];
    let page = match outcome(held.inject(Syscall::Mmap, arguments).await?) {
        Ok(page) => page,
        failure => return Ok(failure),
    };
    let mode = if mapping.protection & PROT_WRITE == 0 { libc::O_RDONLY } else { libc::O_RDWR };
    let arguments = [0, page, (mode | libc::O_CLOEXEC | O_LARGEFILE) as u64, 0, 0, 0];
    let file = match held.tracee.memory().write(page, &path) {
        Ok(()) => outcome(held.inject(Syscall::Openat, arguments).await?),
        Err(errno) => Err(errno),
    };
    unmap(held, page..page + length).await?;
    Ok(file)
}

pub fn outcome(result: i64) -> Result<u64> {
    if ERRORS.contains(&result) { Err(Errno::from_raw(-result as i32)) } else { Ok(result as u64) }
}

/// A thread's own call that may unmap or move part of an attachment.
pub enum Change {
    Vacate(Range<u64>),
    Remap { old: Range<u64>, new_length: u64, flags: i32, target: u64 },
}

impl Change {
    pub fn made_by(known: &Known, memory: Memory) -> Option<Self> {
        let [start, length, third, fourth, fifth, _] = match known.syscall {
            Syscall::IndirectMmap => {
                let words: [u8; 24] = memory.read_array(known.arguments[0]).ok()?;
                std::array::from_fn(|at| u32::from_le_bytes(array(&words[4 * at..])).into())
            }
            _ => known.arguments,
        };
        let old = pages(start, length);
        match known.syscall {
            Syscall::Munmap => Some(Self::Vacate(old)),
            Syscall::Mmap | Syscall::IndirectMmap => {
                (fourth as i32 & libc::MAP_FIXED != 0).then_some(Self::Vacate(old))
            }
            Syscall::Mremap => {
                Some(Self::Remap { old, new_length: third, flags: fourth as i32, target: fifth })
            }
            _ => None,
        }
    }

    pub fn concerns(&self, range: &Range<u64>) -> bool {
        let overlaps = |other: &Range<u64>| other.start < range.end && range.start < other.end;
        match *self {
            Self::Vacate(ref vacated) => overlaps(vacated),
            Self::Remap { ref old, new_length, flags, target } => {
                let replaces = flags & libc::MREMAP_FIXED != 0;
                range.contains(&old.start)
                    || overlaps(old)
                    || (replaces && overlaps(&pages(target, new_length)))
            }
        }
    }

    /// What it did, given that it succeeded with this result.
    pub fn effect(self, result: u64) -> Rearrangement {
        match self {
            Self::Vacate(vacated) => Rearrangement { vacated, copied: None },
            Self::Remap { old, new_length, flags, .. } => {
                let new = pages(result, new_length);
                let vacated = if flags & libc::MREMAP_DONTUNMAP != 0 {
                    0..0
                } else if result == old.start {
                    new.end..old.end
                } else {
                    old.clone()
                };
                Rearrangement { vacated, copied: Some((old.start, new)) }
            }
        }
    }
}

fn pages(start: u64, length: u64) -> Range<u64> {
    let page = rustix::param::page_size() as u64;
    start..start.saturating_add(length).checked_next_multiple_of(page).unwrap_or(u64::MAX)
}
