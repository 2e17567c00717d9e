//! `shmget` and `shmctl`.

use super::segment::Segment;
use super::table::Table;
use crate::caller::{Call, Caller};
use crate::memory::View;
use crate::registry::{Access, Id, Key, Limit, Lookup, Object};
use crate::sys::abi::{
    SHM_DEST, SHM_INFO, SHM_LOCKED, SHM_STAT, SHM_STAT_ANY, ShmLimits, ShmUsage, ShmidDs,
};
use crate::sys::arch::{HUGE_PAGE_SHIFTS, page_size};
use crate::sys::file;
use crate::sys::identity::Capability;
use crate::sys::process::Pid;
use crate::sys::time::timestamp;
use crate::sys::user::User;
use crate::{Attempt, Done, Errno, refuse};

pub fn get(call: &mut Call, key: Key, size: u64, flags: i32) -> Attempt<Done<Id>> {
    let table = Table::lock(call)?;
    let fits = |segment: &Segment| size <= segment.size.get();
    table.segments.get(call, key, flags, fits, |call, _| table.create(call, key, size, flags))
}

pub fn control(call: &mut Call, id: Id, command: i32, buffer: User) -> Attempt<Done<i32>> {
    let (id, table, view, caller) = (id.checked()?, Table::lock(call)?, call.view, call.caller());
    let find = || Segment::registry(view).find(caller, id);
    let stat = |lookup| {
        let (segment, id) = Segment::registry(view).look_up(view, lookup)?;
        segment.header.check(caller, lookup.access())?;
        buffer.write(&segment.status(caller))?;
        Ok(Done::with(lookup.result(id)))
    };
    let highest = || Ok(Done::with(table.segments.census(view)?.highest));
    match command {
        libc::IPC_STAT => stat(Lookup::Id(id)),
        SHM_STAT => stat(Lookup::Index(id, Access::READ)),
        SHM_STAT_ANY => stat(Lookup::Index(id, Access::NONE)),
        libc::IPC_INFO => buffer.write(&limits(view)).map(|()| highest())?,
        SHM_INFO => buffer.write(&table.usage()?).map(|()| highest())?,
        libc::IPC_SET => {
            let (new, header) = (buffer.read::<ShmidDs>()?, &find()?.header);
            header.check_control(caller)?;
            let tx = call.begin(table.held());
            header.update(&tx, &new.perm)?;
            Ok(tx.finish(0))
        }
        libc::IPC_RMID => Ok(table.remove(call, find()?)?.map(|()| 0)),
        libc::SHM_LOCK | libc::SHM_UNLOCK => {
            table.set_locked(call, find()?, command == libc::SHM_LOCK)
        }
        _ => refuse(Errno::INVAL),
    }
}

fn limits(view: View) -> ShmLimits {
    let [max, all, mni] =
        [Limit::ShmMax, Limit::ShmAll, Limit::ShmMni].map(|limit| limit.get(view) as u64);
    ShmLimits { max, min: 1, mni, seg: mni, all, ..ShmLimits::default() }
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

/// The most that a segment could ever have touched. Linux refuses more than RAM and swap. Our store
/// may be far smaller, and finding that out by touching would raise `SIGBUS`.
fn measure_room(view: View) -> u64 {
    let system = rustix::system::sysinfo();
    let memory = (system.totalram + system.totalswap) * u64::from(system.mem_unit);
    match view.files().space() {
        Ok(store) if store.f_blocks != 0 => {
            memory.min(store.f_bavail.saturating_mul(store.f_frsize))
        }
        _ => memory,
    }
}

impl Table<'_> {
    /// A measurement from this very second serves again if it leaves plenty to spare.
    fn has_room_for(&self, length: u64) -> bool {
        const PLENTY: u64 = 1 << 30;
        let (room, measured_at, now) = (&self.common.room, &self.common.measured_at, timestamp());
        if measured_at.load() != now || room.load().saturating_sub(length) < PLENTY {
            room.store(measure_room(self.view));
            measured_at.store(now);
        }
        length <= room.load()
    }

    fn create(&self, call: &mut Call, key: Key, size: u64, flags: i32) -> Attempt<Done<Id>> {
        let limits = limits(self.view);
        if !(limits.min..=limits.max).contains(&size) {
            return refuse(Errno::INVAL);
        }
        let length = size.checked_next_multiple_of(page_size() as u64).ok_or(Errno::NOSPC)?;
        if self
            .segments
            .weight()
            .checked_add(length / page_size() as u64)
            .is_none_or(|pages| pages > limits.all)
        {
            return refuse(Errno::NOSPC);
        }
        let is_huge = flags & libc::SHM_HUGETLB != 0;
        if is_huge {
            check_huge(call, flags)?;
        } else if size > i64::MAX as u64 {
            return refuse(Errno::INVAL);
        } else if flags & libc::SHM_NORESERVE == 0 && !self.has_room_for(length) {
            return refuse(Errno::NOMEM);
        }
        file::may_reach(length).or(Err(Errno::NOMEM))?;
        if self.is_removal_forced() {
            call.identify()?;
        }
        self.segments.create(call, key, flags, limits.mni as i64, |tx, segment| {
            tx.set(&self.common.last_serial, self.common.last_serial.get() + 1)?;
            tx.initialise(&segment.serial, self.common.last_serial.get());
            tx.initialise(&segment.has_file, false);
            tx.initialise(&segment.size, size);
            tx.initialise(&segment.is_huge, is_huge);
            tx.initialise(&segment.is_abandoned, false);
            tx.initialise(&segment.attachments, 0);
            tx.initialise(&segment.attached_at, 0);
            tx.initialise(&segment.detached_at, 0);
            tx.initialise(&segment.last_pid, Pid::default());
            tx.assign(&segment.creator, tx.caller().id())
        })
    }

    fn remove(&self, call: &mut Call, segment: &Segment) -> Attempt<Done<()>> {
        segment.header.check_control(call)?;
        let tx = call.begin(self.held());
        tx.set(&segment.header.mode, segment.header.mode.get() | SHM_DEST)?;
        self.segments.make_private(&tx, segment)?;
        Ok(self.commit_or_remove(tx, segment)?.then(|| self.segments.finish_removal(call)))
    }

    fn sum(&self, amount: impl Fn(&Segment) -> u64) -> Attempt<u64> {
        Segment::registry(self.view).iter(self.view).map(|found| Ok(amount(found?.0))).sum()
    }

    fn usage(&self) -> Attempt<ShmUsage> {
        let census = self.segments.census(self.view)?;
        let rss = self.sum(|segment| segment.resident(self.view) / page_size() as u64)?;
        Ok(ShmUsage {
            used_ids: census.live as i32,
            tot: census.weight,
            rss,
            ..ShmUsage::default()
        })
    }

    /// Checks and records the lock. No process is there to keep the pages pinned.
    fn set_locked(&self, call: &mut Call, segment: &Segment, locked: bool) -> Attempt<Done<i32>> {
        let mode = &segment.header.mode;
        let is_exempt = call.identity.credentials.has(Capability::IPC_LOCK);
        let limit = call.identity.details.memlock_limit().filter(|_| locked && !is_exempt);
        if !(is_exempt || segment.header.is_owned_by(call)) || limit == Some(0) {
            return refuse(Errno::PERM);
        }
        let is_locked = |segment: &Segment| segment.header.mode.get() & SHM_LOCKED != 0;
        if segment.is_huge.get() || is_locked(segment) == locked {
            return Ok(Done::with(0));
        }
        let uid = call.identity.details.real_uid();
        let charge = |other: &Segment| {
            if is_locked(other) && other.locked_by.get() == uid { other.weight() } else { 0 }
        };
        if let Some(limit) = limit
            && self.sum(charge)? + segment.weight() > limit / page_size() as u64
        {
            return refuse(Errno::NOMEM);
        }
        let tx = call.begin(self.held());
        tx.set(&segment.locked_by, uid)?;
        tx.set(mode, mode.get() ^ SHM_LOCKED)?;
        Ok(tx.finish(0))
    }
}
