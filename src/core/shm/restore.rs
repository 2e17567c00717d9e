//! Making a segment again that an older format stored.

use super::common::Common;
use super::segment::{Segment, UNIT};
use crate::Attempt;
use crate::caller::Call;
use crate::process::SavedOwner;
use crate::registry::{Object, SavedHeader};
use crate::store::Area;
use crate::sys::process::Pid;

/// Nothing is attached to it.
pub struct SavedSegment {
    pub header: SavedHeader,
    pub size: u64,
    /// No other segment has the same.
    pub serial: u64,
    /// Where its file is: 0 for the store, and N for the directory behind the link `overflow.N`.
    pub area: u32,
    /// The number in its file's name, which is no higher than the serial.
    pub number: u64,
    /// Whether room was set aside for it. Format 1 did not record that.
    pub is_reserved: Option<bool>,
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
    let common = Common::of(call.view);
    let length = saved.size.div_ceil(UNIT).saturating_mul(UNIT).min(i64::MAX as u64);
    // Only `SHM_NORESERVE` gives a segment that is larger than its file system.
    let is_reserved = saved
        .is_reserved
        .unwrap_or_else(|| call.view.files().space().is_ok_and(|it| length <= it.size));
    let creator = call.restore_owner(&saved.creator)?;
    let restored = Segment::registry(call.view).restore(call, &saved.header, |tx, segment| {
        segment.initialise(tx, saved.size, saved.serial, saved.is_huge);
        segment.backings.iter().for_each(|it| it.initialise(tx, length, is_reserved));
        segment.backing().restore(tx, Area(saved.area), saved.number, saved.has_file)?;
        segment.attached_at.store(saved.attached_at);
        segment.detached_at.store(saved.detached_at);
        segment.last_pid.store(saved.last_pid);
        tx.initialise(&segment.locked_by, saved.locked_by);
        tx.initialise(&segment.creator, creator);
        tx.initialise(&segment.creator_pid, saved.creator.pid);
        if segment.is_removed() {
            common.list_removed(tx, segment)?;
        }
        tx.set(&common.last_serial, common.last_serial.get().max(saved.serial))
    });
    restored.map(drop)
}
