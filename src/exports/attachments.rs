//! The segments that this process has attached.

use crate::call::process;
use sysvshim_core::shm::OwnSpace;

/// The attachments in the calling thread's namespace.
#[inline]
pub fn space() -> &'static OwnSpace {
    &process::connection().attachments
}
