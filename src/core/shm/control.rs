//! `shmget` and `shmctl`.

use super::bytes::Purpose;
use super::common::Common;
use super::lifetime::{
    Fate, LockedSegment, check_removed, collect, is_removal_forced, sweep, try_later, visit_all,
};
use super::segment::Segment;
use crate::caller::{Call, Caller};
use crate::memory::View;
use crate::registry::{Access, Id, Key, Limit, Lookup, Object};
use crate::segment_files::{PROBE, Source, exceeds_memory};
use crate::store::Cause;
use crate::sys::abi::{SHM_INFO, SHM_LOCKED, SHM_STAT, SHM_STAT_ANY, ShmLimits, ShmUsage, ShmidDs};
use crate::sys::arch::{HUGE_PAGE_SHIFTS, page_size};
use crate::sys::file;
use crate::sys::identity::Capability;
use crate::sys::user::User;
use crate::{Attempt, Done, Errno, Failure, refuse};

/// A removed segment that should be gone takes up an index, and so can change the next ID. This
/// many are looked at before each creation.
const CHECKED_FOR_AN_ID: usize = 32;

pub fn get(call: &mut Call, key: Key, size: u64, flags: i32) -> Attempt<Done<Id>> {
    check_removed(call, 1)?;
    if key != Key::PRIVATE {
        if is_removal_forced(call.view) {
            end_if_orphaned(call, key)?;
        }
        // Clearing up takes segments' locks, so the registry's lock is first given back.
        let (fits, mut is_missing) = (|it: &Segment| size <= it.size.get(), false);
        let found = Segment::registry(call.view).get(call, key, flags, fits, |_, _| {
            is_missing = true;
            refuse(Errno::NOENT)
        });
        if !is_missing {
            return found;
        }
    }
    match is_removal_forced(call.view) {
        true => sweep(call)?,
        false => check_removed(call, CHECKED_FOR_AN_ID)?,
    }
    match create(call, key, size, flags) {
        Err(Failure::Refused(Errno::NOSPC)) => {
            collect(call).and_then(|()| create(call, key, size, flags))
        }
        created => created,
    }
}

/// With `shm_rmid_forced`, the segment that has this key may have ended with a process.
#[inline(never)]
fn end_if_orphaned(call: &mut Call, key: Key) -> Attempt<()> {
    let segments = Segment::registry(call.view);
    let id = match segments.get(call, key, 0, |_| true, |_, _| refuse(Errno::NOENT)) {
        Ok(Done(Ok(id))) => id,
        Ok(_) | Err(Failure::Refused(_)) => return Ok(()),
        Err(failure) => return Err(failure),
    };
    let Ok(segment) = segments.find(call, id) else { return Ok(()) };
    let locked = LockedSegment::lock(call, segment, |it| it == id)?;
    let fate = locked.map(|locked| locked.destroy_if_unused(call)).transpose()?;
    if fate == Some(Fate::Undecided) { try_later() } else { Ok(()) }
}

fn create(call: &mut Call, key: Key, size: u64, flags: i32) -> Attempt<Done<Id>> {
    let (view, limits) = (call.view, limits(call.view));
    let (segments, common) = (Segment::registry(view), Common::of(view));
    if !(limits.min..=limits.max).contains(&size) {
        return refuse(Errno::INVAL);
    }
    let length = size.checked_next_multiple_of(page_size() as u64).ok_or(Errno::NOSPC)?;
    check_total(view, segments.census(call)?.weight, length)?;
    let is_huge = flags & libc::SHM_HUGETLB != 0;
    if is_huge {
        check_huge(call, flags)?;
    } else if size > i64::MAX as u64 {
        return refuse(Errno::INVAL);
    }
    let (length, is_reserved) = (length.min(i64::MAX as u64), flags & libc::SHM_NORESERVE == 0);
    if is_reserved && exceeds_memory(length) {
        return refuse(Errno::NOMEM);
    }
    let creator = call.owner()?;
    segments.prepare(call, key)?;
    let (fits, mut is_new) = (|segment: &Segment| size <= segment.size.get(), false);
    let created = segments.lock(call)?.get(call, key, flags, fits, |call, locked| {
        check_total(view, locked.weight(), length)?;
        is_new = true;
        locked.create(call, key, flags, limits.mni as i64, |tx, segment| {
            tx.set(&common.last_serial, common.last_serial.get() + 1)?;
            segment.initialise(tx, size, common.last_serial.get(), is_huge);
            tx.initialise(&segment.creator, creator);
            tx.initialise(&segment.creator_pid, tx.caller().identity.pid);
            segment.backings.iter().for_each(|it| it.initialise(tx, length, is_reserved));
            Ok(())
        })
    })?;
    Ok(match created.0 {
        Ok(id) if is_new && find_room(call, id) == Ok(false) => {
            Done(Err(report_no_room(view, size)))
        }
        _ => created,
    })
}

/// Gives a new segment's bytes a place. If no place has room, it removes the segment again and
/// returns false. After any other failure, the first `shmat` tries once more.
fn find_room(call: &mut Call, id: Id) -> Attempt<bool> {
    let provide = |call: &mut Call, locked: &LockedSegment| {
        locked.provide(call, locked.segment.backing(), Purpose::Use)
    };
    if enter(call, id).and_then(|locked| provide(call, &locked))? == Ok(true) {
        return Ok(true);
    }
    collect(call)?;
    let locked = enter(call, id)?;
    if provide(call, &locked)? != Ok(false) {
        return Ok(true);
    }
    let _ = locked.remove(call)?.then(|| locked.destroy_if_unused(call).map(drop));
    Ok(false)
}

#[cold]
fn report_no_room(view: View, size: u64) -> Errno {
    match file::may_reach(size) {
        Ok(()) => _ = view.files().report_full(size),
        Err(errno) => _ = view.files().report(Cause::System("create a segment's file", errno)),
    }
    Errno::NOMEM
}

/// Checks `shmall`. The registry's `weight` is never less than the pages in use, which are counted
/// only where it is too much.
fn check_total(view: View, weight: u64, length: u64) -> Attempt<()> {
    let is_allowed = |pages: u64| {
        let total = pages.checked_add(length.div_ceil(page_size() as u64));
        total.is_some_and(|total| total <= Limit::ShmAll.get(view) as u64)
    };
    if is_allowed(weight) || is_allowed(sum(view, Segment::pages)?) {
        Ok(())
    } else {
        refuse(Errno::NOSPC)
    }
}

fn sum(view: View, amount: impl Fn(&Segment) -> u64) -> Attempt<u64> {
    let mut all = Segment::registry(view).iter(view);
    all.try_fold(0u64, |sum, found| Ok(sum.saturating_add(amount(found?.0))))
}

/// What Linux answers to `SHM_HUGETLB` when no huge pages are set aside.
fn check_huge(call: &Caller, flags: i32) -> Attempt<()> {
    let shift = flags >> libc::MAP_HUGE_SHIFT & libc::MAP_HUGE_MASK;
    if shift != 0 && !HUGE_PAGE_SHIFTS.contains(&shift) {
        refuse(Errno::INVAL)
    } else if !call.identity.credentials.has(Capability::IPC_LOCK) && !call.identity.is_in_group(0)
    {
        refuse(Errno::PERM)
    } else if flags & libc::SHM_NORESERVE == 0 {
        refuse(Errno::NOMEM)
    } else {
        Ok(())
    }
}

pub fn control(call: &mut Call, id: Id, command: i32, buffer: User) -> Attempt<Done<i32>> {
    let id = id.checked()?;
    check_removed(call, 1)?;
    match command {
        libc::IPC_STAT => stat(call, Lookup::Id(id), buffer),
        SHM_STAT => stat(call, Lookup::Index(id, Access::READ), buffer),
        SHM_STAT_ANY => stat(call, Lookup::Index(id, Access::NONE), buffer),
        libc::IPC_INFO | SHM_INFO => inform(call, command == SHM_INFO, buffer),
        libc::IPC_SET => set(call, id, buffer),
        libc::IPC_RMID => {
            let locked = enter(call, id)?;
            locked.segment.header.check_control(call)?;
            Ok(locked.remove(call)?.then(|| locked.destroy_if_unused(call).map(drop)).map(|()| 0))
        }
        libc::SHM_LOCK | libc::SHM_UNLOCK => set_locked(call, id, command == libc::SHM_LOCK),
        PROBE => refuse(Errno::NOSYS),
        _ => refuse(Errno::INVAL),
    }
}

pub(super) fn enter<'n>(call: &mut Call<'n>, id: Id) -> Attempt<LockedSegment<'n>> {
    let segment = Segment::registry(call.view).find(call, id)?;
    LockedSegment::enter(call, segment, id)
}

#[inline]
fn stat(call: &mut Call, lookup: Lookup, buffer: User) -> Attempt<Done<i32>> {
    let segments = Segment::registry(call.view);
    let (segment, id) = match lookup {
        Lookup::Id(id) => (segments.find(call, id)?, id),
        Lookup::Index(..) => segments.look_up(call.view, lookup)?,
    };
    let locked = LockedSegment::enter(call, segment, id)?;
    segment.header.check(call, lookup.access())?;
    let count = locked.count_attachments(call)?;
    let status = segment.status(call, count.attachments);
    drop(locked);
    if count.is_unsure {
        return try_later();
    }
    buffer.write(&status)?;
    Ok(Done::with(lookup.result(id)))
}

/// Tells `visit` each segment's status, and how many of its bytes have been touched.
pub fn each_status(
    call: &mut Call,
    mut visit: impl FnMut(Id, &ShmidDs, u64) -> Attempt<()>,
) -> Attempt<()> {
    let (view, read) = (call.view, |call: &Call, it: &Segment, count| it.status(call, count));
    let is_whole = visit_all(call, read, |segment, id, status| {
        let resident = segment.resident(view);
        if segment.header.id.get() == Some(id) { visit(id, &status, resident) } else { Ok(()) }
    })?;
    if is_whole { Ok(()) } else { try_later() }
}

/// Gives every segment of a namespace's copy its own bytes. `open` finds those of the original.
pub fn fill_copy(call: &mut Call, open: impl Fn(Id) -> Attempt<Option<Source>>) -> Attempt<()> {
    sweep(call)?;
    for found in Segment::registry(call.view).iter(call.view) {
        let id = found?.1;
        enter(call, id)?.fill_from(call, open(id)?)?;
    }
    Ok(())
}

fn limits(view: View) -> ShmLimits {
    let [max, all, mni] =
        [Limit::ShmMax, Limit::ShmAll, Limit::ShmMni].map(|limit| limit.get(view) as u64);
    ShmLimits { max, min: 1, mni, seg: mni, all, ..ShmLimits::default() }
}

#[inline(never)]
fn inform(call: &mut Call, wants_usage: bool, buffer: User) -> Attempt<Done<i32>> {
    let (view, mut usage) = (call.view, ShmUsage::default());
    let read = |_: &Call, it: &Segment, _| it.pages();
    let is_whole = visit_all(call, read, |segment, _, pages| {
        if wants_usage {
            usage.used_ids += 1;
            usage.tot = usage.tot.wrapping_add(pages);
            usage.rss += segment.resident(view) / page_size() as u64;
        }
        Ok(())
    })?;
    if !is_whole {
        return try_later();
    }
    if wants_usage { buffer.write(&usage) } else { buffer.write(&limits(call.view)) }?;
    Ok(Done::with(Segment::registry(call.view).census(call)?.highest))
}

#[inline(never)]
fn set(call: &mut Call, id: Id, buffer: User) -> Attempt<Done<i32>> {
    let (new, locked) = (buffer.read::<ShmidDs>()?, enter(call, id)?);
    locked.segment.header.check_control(call)?;
    locked.segment.backing().set_permissions(call.view, &new.perm)?;
    // A look-up by key reads the permissions under the registry's version.
    let registry = Segment::registry(call.view).lock(call)?;
    let tx = call.begin(registry.held());
    locked.segment.header.update(&tx, &new.perm)?;
    Ok(tx.finish(0))
}

/// Checks and records the lock. Only the kernel can keep pages pinned, for a segment that it holds.
#[inline(never)]
fn set_locked(call: &mut Call, id: Id, pins: bool) -> Attempt<Done<i32>> {
    let is_exempt = call.identity.credentials.has(Capability::IPC_LOCK);
    let limit = call.identity.details.memlock_limit().filter(|_| pins && !is_exempt);
    if limit.is_some() {
        check_removed(call, CHECKED_FOR_AN_ID)?;
    }
    let (uid, locked) = (call.identity.details.real_uid(), enter(call, id)?);
    let (segment, mode) = (locked.segment, &locked.segment.header.mode);
    if !(is_exempt || segment.header.is_owned_by(call)) || limit == Some(0) {
        return refuse(Errno::PERM);
    }
    let is_locked = |segment: &Segment| segment.header.mode.get() & SHM_LOCKED != 0;
    if segment.is_huge.get() || is_locked(segment) == pins {
        return Ok(Done::with(0));
    }
    let charge = |other: &Segment| {
        if is_locked(other) && other.locked_by.get() == uid { other.pages() } else { 0 }
    };
    segment.backing().set_locked(call.view, pins)?;
    let registry = Segment::registry(call.view).lock(call)?;
    if let Some(limit) = limit
        && sum(call.view, charge)?.saturating_add(segment.pages()) > limit / page_size() as u64
    {
        drop(registry);
        segment.backing().set_locked(call.view, false)?;
        return refuse(Errno::NOMEM);
    }
    let tx = call.begin(registry.held());
    tx.set(&segment.locked_by, uid)?;
    tx.set(mode, mode.get() ^ SHM_LOCKED)?;
    Ok(tx.finish(0))
}
