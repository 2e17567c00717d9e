//! Making a segment again that an older format stored.

use super::segment::Segment;
use super::table::Common;
use crate::Attempt;
use crate::caller::Call;
use crate::members::SavedOwner;
use crate::registry::{Object, SavedHeader};
use crate::sys::process::Pid;

/// Nothing is attached to it.
pub struct SavedSegment {
    pub header: SavedHeader,
    pub size: u64,
    /// Names its file, in the main area. No other segment has the same.
    pub serial: u64,
    /// Whether that file has been made, which the first `shmat` does.
    pub has_file: bool,
    pub attached_at: i64,
    pub detached_at: i64,
    pub last_pid: Pid,
    pub locked_by: u32,
    pub is_huge: bool,
    pub creator: SavedOwner,
}

/// Leaves every file as it is, since the older format may yet be used again.
pub fn restore(call: &mut Call, saved: &SavedSegment) -> Attempt<()> {
    let last_serial = &call.view.root::<Common>().last_serial;
    let restored = Segment::registry(call.view).restore(call, &saved.header, |tx, segment| {
        tx.initialise(&segment.serial, saved.serial);
        tx.initialise(&segment.has_file, saved.has_file);
        tx.initialise(&segment.size, saved.size);
        tx.initialise(&segment.is_huge, saved.is_huge);
        tx.initialise(&segment.attached_at, saved.attached_at);
        tx.initialise(&segment.detached_at, saved.detached_at);
        tx.initialise(&segment.last_pid, saved.last_pid);
        tx.initialise(&segment.locked_by, saved.locked_by);
        tx.restore_owner(&segment.creator, &saved.creator);
        tx.set(last_serial, last_serial.get().max(saved.serial))
    });
    restored.map(drop)
}
