//! Mapping a segment into a thread's memory, and understanding its own calls that undo that.

use std::ops::Range;

use libc::{O_CLOEXEC, O_RDONLY, O_RDWR, PROT_WRITE};
use nix::Result;
use nix::errno::Errno;
use sysvshim_core::address_space::Change;

use crate::call::{Kind, Syscall};
use crate::filter::Way;
use crate::held::{Held, Known};
use crate::memory::Memory;
use crate::proxy::protocol::{Mapping, Source};

/// Has the thread open a segment's file and map it. The inner error is `shmat`'s.
pub async fn map(held: &mut Held<'_>, mapping: &Mapping) -> Result<Result<u64>> {
    if mapping.length > held.known.abi.word {
        return Ok(Err(Errno::ENOMEM));
    }
    let path = match mapping.source {
        Source::Path(ref path) => path,
        Source::Kernel(id) => return attach_kernels(held, id, mapping).await,
    };
    let access = if mapping.protection & PROT_WRITE == 0 { O_RDONLY } else { O_RDWR };
    let Ok(file) = held.open(path, access | O_CLOEXEC).await? else {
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

/// Attaches a segment that lies in the kernel. `munmap` detaches it, like any other.
async fn attach_kernels(held: &mut Held<'_>, id: i32, mapping: &Mapping) -> Result<Result<u64>> {
    // Any other way in means that a sandbox refuses the call, or kills for it.
    if held.tracee.way != Way::Trace {
        return Ok(Err(Errno::EACCES));
    }
    let when = |holds, flag| if holds { flag } else { 0 };
    let flags = when(mapping.protection & PROT_WRITE == 0, libc::SHM_RDONLY)
        | when(mapping.protection & libc::PROT_EXEC != 0, libc::SHM_EXEC)
        | when(mapping.address.is_some() && mapping.may_replace, libc::SHM_REMAP);
    let arguments = [id as u64, mapping.address.unwrap_or(0), flags as u64];
    held.inject(Syscall::Ipc(Kind::Shmat), &arguments).await
}

pub async fn unmap(held: &mut Held<'_>, range: Range<usize>) -> Result<()> {
    held.inject(Syscall::Munmap, &[range.start as u64, range.len() as u64]).await.map(drop)
}

/// The call as one that may unmap or move part of an attachment, if it is one.
pub fn change_made_by(known: &Known, memory: &Memory) -> Option<Change> {
    let arguments = match known.syscall {
        Syscall::IndirectMmap => memory.read_words(known.arguments[0], 6, 4).try_into().ok()?,
        _ => known.arguments,
    };
    let [start, length, third, fourth, fifth, _] = arguments.map(|it| it as usize);
    match known.syscall {
        Syscall::Munmap => Some(Change::unmap(start, length)),
        Syscall::Mmap | Syscall::IndirectMmap => {
            (fourth as i32 & libc::MAP_FIXED != 0).then(|| Change::unmap(start, length))
        }
        Syscall::Mremap => Some(Change::remap(start, length, third, fourth as i32, fifth)),
        _ => None,
    }
}
