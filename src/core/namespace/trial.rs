//! Trying what the code relies on, on the file system that a namespace lies on.

use crate::store::{Cause, Files, failed_to};
use crate::sys::file::{self, Hold};
use rustix::fs::OFlags;

const FILE: &str = "trial";

/// Returns whether a lock ends with its descriptor although the file is still mapped. The caller
/// holds the exclusive lock of the state file, so nobody else uses the scratch file.
#[cold]
#[inline(never)]
pub fn loses_locks(files: &Files) -> Result<bool, Cause> {
    let failed = failed_to("try its file system");
    let _ = files.remove(FILE, 0);
    let attempt = || {
        let holder = files.create(FILE, 0, OFlags::RDWR)?;
        // qemu-user cannot map an empty file for a guest whose pages are larger than the host's.
        let _ = file::resize(&holder, 1);
        let rival = files.open(FILE, 0, OFlags::RDONLY)?;
        let is_free = || file::try_lock(&rival, Hold::Exclusive);
        if !file::try_lock(&holder, Hold::Shared)? || is_free()? {
            return Ok(None);
        }
        file::while_mapped(holder, is_free)?.map(Some)
    };
    let outcome = attempt();
    let _ = files.remove(FILE, 0);
    outcome.map_err(failed)?.ok_or(Cause::UnfitStore("locks on its file system keep nobody out"))
}
