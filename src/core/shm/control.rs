//! `shmget` and `shmctl`.

use super::segment::Segment;
use super::table::Table;
use crate::namespace::Caller;
use crate::registry::{Access, Id, Key, Limit, Lookup, Object};
use crate::root::root;
use crate::sys::abi::{
    SHM_DEST, SHM_INFO, SHM_LOCKED, SHM_STAT, SHM_STAT_ANY, ShmLimits, ShmUsage, ShmidDs,
};
use crate::sys::arch::{HUGE_PAGE_SHIFTS, PAGE};
use crate::sys::credentials::Capability;
use crate::sys::file;
use crate::sys::time::timestamp;
use crate::sys::user::User;
use crate::{Errno, Result};
use rustix::process::{Resource, getrlimit, getuid};

pub fn get(caller: &Caller, key: Key, size: u64, flags: i32) -> Result<Id> {
    let table = Table::lock(caller)?;
    let create = |_: &_| table.create(key, size, flags);
    table.segments.get(key, flags, |segment| size <= segment.size.get(), create)
}

pub fn control(caller: &Caller, id: Id, command: i32, buffer: User) -> Result<i32> {
    let (id, table) = (id.checked()?, Table::lock(caller)?);
    let find = || root(caller).segments.find(caller, id);
    let stat = |lookup| {
        let (segment, id) = root(caller).segments.look_up(caller, lookup)?;
        segment.identity.check(caller, lookup.access())?;
        buffer.write(&segment.status(caller)).map(|()| lookup.result(id))
    };
    match command {
        libc::IPC_STAT => stat(Lookup::Id(id)),
        SHM_STAT => stat(Lookup::Index(id, Access::READ)),
        SHM_STAT_ANY => stat(Lookup::Index(id, Access::NONE)),
        libc::IPC_INFO => {
            buffer.write(&limits(caller)).and_then(|()| Ok(table.segments.census()?.highest))
        }
        SHM_INFO => {
            buffer.write(&table.usage()?).and_then(|()| Ok(table.segments.census()?.highest))
        }
        libc::IPC_SET => {
            let (new, identity) = (buffer.read::<ShmidDs>()?, &find()?.identity);
            identity.check_control(caller)?;
            identity.update(caller, &new.perm)?;
            caller.commit();
            Ok(0)
        }
        libc::IPC_RMID => table.remove(find()?).map(|()| 0),
        libc::SHM_LOCK | libc::SHM_UNLOCK => {
            table.set_locked(find()?, command == libc::SHM_LOCK).map(|()| 0)
        }
        _ => Err(Errno::INVAL),
    }
}

fn limits(caller: &Caller) -> ShmLimits {
    let [max, all, mni] = [Limit::ShmMax, Limit::ShmAll, Limit::ShmMni]
        .map(|limit| root(caller).limits.get(limit) as u64);
    ShmLimits { max, min: 1, mni, seg: mni, all, ..ShmLimits::default() }
}

/// What Linux answers to `SHM_HUGETLB` when no huge pages are set aside.
fn check_huge(caller: &Caller, flags: i32) -> Result<()> {
    let shift = flags >> libc::MAP_HUGE_SHIFT & libc::MAP_HUGE_MASK;
    if shift != 0 && !HUGE_PAGE_SHIFTS.contains(&shift) {
        Err(Errno::INVAL)
    } else if !caller.credentials.has(Capability::IPC_LOCK) && !caller.credentials.is_in_group(0) {
        Err(Errno::PERM)
    } else if flags & libc::SHM_NORESERVE == 0 {
        Err(Errno::NOMEM)
    } else {
        Ok(())
    }
}

/// The most that a segment could ever have touched. Linux refuses more than RAM and swap. Our store
/// may be far smaller, and finding that out by touching would raise `SIGBUS`.
fn measure_room(caller: &Caller) -> u64 {
    let system = rustix::system::sysinfo();
    let memory = (system.totalram + system.totalswap) * u64::from(system.mem_unit);
    match rustix::fs::statfs(caller.namespace.files.path().as_c_str()) {
        Ok(store) if store.f_blocks != 0 => {
            memory.min(store.f_bavail.saturating_mul(store.f_bsize as u64))
        }
        _ => memory,
    }
}

impl Table<'_> {
    /// A measurement from this very second serves again if it leaves plenty to spare.
    fn has_room_for(&self, length: u64) -> bool {
        const PLENTY: u64 = 1 << 30;
        let (room, measured_at, now) = (&self.common.room, &self.common.measured_at, timestamp());
        if measured_at.get() != now || room.get().saturating_sub(length) < PLENTY {
            room.put(measure_room(self.caller));
            measured_at.put(now);
        }
        length <= room.get()
    }

    fn create(&self, key: Key, size: u64, flags: i32) -> Result<Id> {
        let (caller, limits) = (self.caller, limits(self.caller));
        if !(limits.min..=limits.max).contains(&size) {
            return Err(Errno::INVAL);
        }
        let length = size.checked_next_multiple_of(PAGE as u64).ok_or(Errno::NOSPC)?;
        if self
            .segments
            .weight()
            .checked_add(length / PAGE as u64)
            .is_none_or(|pages| pages > limits.all)
        {
            return Err(Errno::NOSPC);
        }
        let is_huge = flags & libc::SHM_HUGETLB != 0;
        if is_huge {
            check_huge(caller, flags)?;
        } else if size > i64::MAX as u64 {
            return Err(Errno::INVAL);
        } else if flags & libc::SHM_NORESERVE == 0 && !self.has_room_for(length) {
            return Err(Errno::NOMEM);
        }
        file::may_reach(length).or(Err(Errno::NOMEM))?;
        if self.is_removal_forced() {
            caller.identify()?;
        }
        self.segments.create(key, flags, limits.mni as i64, |segment| {
            self.common.last_serial.set(caller, self.common.last_serial.get() + 1);
            segment.serial.put(self.common.last_serial.get());
            segment.has_file.put(false);
            segment.size.put(size);
            segment.is_huge.put(is_huge);
            segment.is_abandoned.put(false);
            segment.attachments.put(0);
            segment.attached_at.put(0);
            segment.detached_at.put(0);
            segment.last_pid.put(0);
            segment.creator.assign(caller, caller.thread, caller.token);
            Ok(())
        })
    }

    fn remove(&self, segment: &Segment) -> Result<()> {
        segment.identity.check_control(self.caller)?;
        segment.identity.mode.set(self.caller, segment.identity.mode.get() | SHM_DEST);
        self.segments.make_private(segment)?;
        self.commit_or_remove(segment)
    }

    fn sum(&self, amount: impl Fn(&Segment) -> u64) -> Result<u64> {
        root(self.caller).segments.iter(self.caller).map(|found| Ok(amount(found?.0))).sum()
    }

    fn usage(&self) -> Result<ShmUsage> {
        let census = self.segments.census()?;
        let rss = self.sum(|segment| segment.resident(self.caller) / PAGE as u64)?;
        Ok(ShmUsage {
            used_ids: census.live as i32,
            tot: census.weight,
            rss,
            ..ShmUsage::default()
        })
    }

    /// Checks and records the lock. No process is there to keep the pages pinned.
    fn set_locked(&self, segment: &Segment, locked: bool) -> Result<()> {
        let (caller, mode) = (self.caller, &segment.identity.mode);
        let is_exempt = caller.credentials.has(Capability::IPC_LOCK);
        let limit = getrlimit(Resource::Memlock).current.filter(|_| locked && !is_exempt);
        if !(is_exempt || segment.identity.is_owned_by(caller)) || limit == Some(0) {
            return Err(Errno::PERM);
        }
        let is_locked = |segment: &Segment| segment.identity.mode.get() & SHM_LOCKED != 0;
        if segment.is_huge.get() || is_locked(segment) == locked {
            return Ok(());
        }
        let uid = getuid().as_raw();
        let charge = |other: &Segment| {
            if is_locked(other) && other.locked_by.get() == uid { other.weight() } else { 0 }
        };
        if let Some(limit) = limit
            && self.sum(charge)? + segment.weight() > limit / PAGE as u64
        {
            return Err(Errno::NOMEM);
        }
        segment.locked_by.set(caller, uid);
        mode.set(caller, mode.get() ^ SHM_LOCKED);
        caller.commit();
        Ok(())
    }
}
