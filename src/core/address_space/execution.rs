//! Following a segment that moves off a `noexec` store, as it must before a JIT can execute it.
#![allow(unsafe_code)]

use super::attachments::Attachments;
use super::vmas::NamespaceTag;
use super::{mapping, maps};
use crate::segment_files::Source;
use crate::sys::process::Pid;
use crate::{Errno, Result};

/// Makes this process's attachments of the segment with this namespace and serial show `source`,
/// which holds a copy of its bytes. If it fails, they are unchanged.
#[cold]
pub fn remap(
    attachments: &Attachments,
    pid: Pid,
    segment: (NamespaceTag, u64),
    source: &Source,
) -> Result<()> {
    let areas =
        || attachments.each(pid).filter(|it| (it.namespace, it.reference.serial) == segment);
    if areas().next().is_none() {
        return Ok(());
    }
    // Another thread could have written to the old place since the bytes were copied. This
    // directory has two links, and one for each thread.
    if rustix::fs::stat(c"/proc/self/task")?.st_nlink != 3 {
        return Err(Errno::BUSY);
    }
    let mut has_begun = false;
    // Only the kernel knows how the program has protected each page.
    let outcome = maps::each(|line| {
        for vma in areas() {
            let end = line.range.end.min(vma.end).min(vma.base.wrapping_add(vma.length));
            let range = line.range.start.max(vma.start)..end;
            if !range.is_empty() {
                let offset = range.start.wrapping_sub(vma.base);
                // SAFETY: the bytes are the same, and the only thread is here.
                unsafe { mapping::replace(source, vma.length, offset, range, line.protection) }?;
                has_begun = true;
            }
        }
        Ok(())
    });
    if has_begun { Ok(()) } else { outcome }
}
