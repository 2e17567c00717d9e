//! Mapping a segment into a thread's memory, and understanding its own calls that undo that.

use std::ops::Range;

use libc::{O_CLOEXEC, O_RDONLY, O_RDWR, PROT_WRITE};
use nix::Result;
use nix::errno::Errno;

use crate::call::Syscall;
use crate::held::{Held, Known};
use crate::memory::Memory;
use crate::proxy::protocol::{Mapping, Rearrangement};

/// Has the thread open a segment's file and map it. The inner error is `shmat`'s.
pub async fn map(held: &mut Held<'_>, mapping: &Mapping) -> Result<Result<u64>> {
    if mapping.length > held.known.abi.word {
        return Ok(Err(Errno::ENOMEM));
    }
    let access = if mapping.protection & PROT_WRITE == 0 { O_RDONLY } else { O_RDWR };
    let Ok(file) = held.open(&mapping.path, access | O_CLOEXEC).await? else {
        return Ok(Err(Errno::ENOMEM));
    };
    let placement = match mapping.address {
        Some(_) if mapping.may_replace => libc::MAP_FIXED,
        Some(_) => libc::MAP_FIXED_NOREPLACE,
        None => 0,
    };
    let (address, flags) = (mapping.address.unwrap_or(0), libc::MAP_SHARED | placement);
    let arguments = [address, mapping.length, mapping.protection as u64, flags as u64, file];
    let start = held.inject(Syscall::Mmap, &arguments).await?;
    held.close(file).await?;
    Ok(start.map_err(|errno| if errno == Errno::EEXIST { Errno::EINVAL } else { errno }))
}

pub async fn unmap(held: &mut Held<'_>, range: Range<u64>) -> Result<()> {
    held.inject(Syscall::Munmap, &[range.start, range.end - range.start]).await.map(drop)
}

/// A thread's own call that may unmap or move part of an attachment.
#[derive(Clone)]
pub enum Change {
    Vacate(Range<u64>),
    Remap { old: Range<u64>, new_length: u64, flags: i32, target: u64 },
}

impl Change {
    pub fn made_by(known: &Known, memory: &Memory) -> Option<Self> {
        let [start, length, third, fourth, fifth, _] = match known.syscall {
            Syscall::IndirectMmap => memory.read_words(known.arguments[0], 6, 4).try_into().ok()?,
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
    pub fn effect(&self, result: u64) -> Rearrangement {
        match self.clone() {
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
