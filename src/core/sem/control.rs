//! `semget` and `semctl`.

use super::catch_up::operations;
use super::set::{LockedSet, News, SEMVMX, Set};
use super::undo::Adjustment;
use crate::namespace::Caller;
use crate::registry::{Access, Id, Key, Limit, Locked, Lookup, Object};
use crate::root::root;
use crate::sys::abi::{SemInfo, SemidDs};
use crate::sys::time::timestamp;
use crate::sys::user::User;
use crate::{Errno, Result};

#[inline(always)]
pub fn get(caller: &Caller, key: Key, count: i32, flags: i32) -> Result<Id> {
    let limits = &root(caller).limits;
    if count < 0 || i64::from(count) > limits.get(Limit::SemMsl) {
        return Err(Errno::INVAL);
    }
    let create = |sets: &Locked<Set>| match count {
        0 => Err(Errno::INVAL),
        _ if sets.weight() as i64 + i64::from(count) > limits.get(Limit::SemMns) => {
            Err(Errno::NOSPC)
        }
        _ => sets.create(key, flags, limits.get(Limit::SemMni), |set| {
            set.initialise(caller, count as u32)
        }),
    };
    root(caller).sets.get(caller, key, flags, |set| count as u64 <= set.weight(), create)
}

/// `value` and `buffer` are the two readings of the last argument, which is a union.
pub fn control(
    caller: &Caller,
    id: Id,
    number: i32,
    command: i32,
    value: i32,
    buffer: User,
) -> Result<i32> {
    let id = id.checked()?;
    let find = || root(caller).sets.find(caller, id);
    match command {
        libc::IPC_STAT => stat(caller, Lookup::Id(id), buffer),
        libc::SEM_STAT => stat(caller, Lookup::Index(id, Access::READ), buffer),
        libc::SEM_STAT_ANY => stat(caller, Lookup::Index(id, Access::NONE), buffer),
        libc::IPC_INFO | libc::SEM_INFO => info(caller, command == libc::SEM_INFO, buffer),
        libc::GETVAL | libc::GETPID | libc::GETNCNT | libc::GETZCNT => {
            find()?.open_for(caller, id, Access::READ)?.query(number, command)
        }
        libc::GETALL => find()?.open_for(caller, id, Access::READ)?.get_all(buffer).map(|()| 0),
        libc::SETVAL if !(0..=SEMVMX).contains(&value) => Err(Errno::RANGE),
        libc::SETVAL => find()?.set_value(caller, id, number, value).map(|()| 0),
        libc::SETALL => find()?.set_all(caller, id, buffer).map(|()| 0),
        libc::IPC_SET => {
            let (new, set) = (buffer.read::<SemidDs>()?, find()?);
            let _open = set.open(caller, id)?;
            set.identity.check_control(caller)?;
            set.identity.update(caller, &new.perm)?;
            caller.commit();
            Ok(0)
        }
        libc::IPC_RMID => {
            let set = find()?;
            let open = set.open(caller, id)?;
            set.identity.check_control(caller)?;
            open.catch_up(core::iter::empty())?;
            root(caller).sets.lock(caller)?.remove(set).map(|()| 0)
        }
        _ => Err(Errno::INVAL),
    }
}

fn stat(caller: &Caller, lookup: Lookup, buffer: User) -> Result<i32> {
    let (set, id) = root(caller).sets.look_up(caller, lookup)?;
    buffer.write(&set.status(caller, id, lookup.access())?)?;
    Ok(lookup.result(id))
}

fn info(caller: &Caller, with_usage: bool, buffer: User) -> Result<i32> {
    let (limits, census) = (&root(caller).limits, root(caller).sets.census(caller)?);
    let (usz, aem) =
        if with_usage { (census.live as i32, census.weight as i32) } else { (20, SEMVMX) };
    let info = SemInfo {
        mni: limits.get(Limit::SemMni) as i32,
        mns: limits.get(Limit::SemMns) as i32,
        msl: limits.get(Limit::SemMsl) as i32,
        opm: limits.get(Limit::SemOpm) as i32,
        vmx: SEMVMX,
        usz,
        aem,
        // Linux reports these constants and uses none of them.
        map: Limit::SemMns.default() as i32,
        mnu: Limit::SemMns.default() as i32,
        ume: Limit::SemOpm.default() as i32,
    };
    buffer.write(&info).map(|()| census.highest)
}

impl Set {
    fn open_for<'a>(
        &'a self,
        caller: &'a Caller<'a>,
        id: Id,
        access: Access,
    ) -> Result<LockedSet<'a>> {
        let open = self.open(caller, id)?;
        self.identity.check(caller, access).map(|()| open)
    }

    pub fn status(&self, caller: &Caller, id: Id, access: Access) -> Result<SemidDs> {
        let open = self.open_for(caller, id, access)?;
        open.catch_up_all()?;
        Ok(SemidDs {
            perm: self.identity.describe(caller),
            otime: open.body.operated.get(),
            ctime: self.identity.changed.get(),
            nsems: open.semaphores.len() as u64,
            ..SemidDs::default()
        })
    }

    fn set_value(&self, caller: &Caller, id: Id, number: i32, value: i32) -> Result<()> {
        let open = self.open(caller, id)?;
        let semaphore = open.semaphores.get(number as usize).ok_or(Errno::INVAL)?;
        self.identity.check(caller, Access::WRITE)?;
        open.catch_up(core::iter::once(number as u32))?;
        open.clear_adjustments(&semaphore.adjustments, Adjustment::next, 4)?;
        semaphore.value.set(caller, value);
        semaphore.pid.set(caller, caller.pid);
        self.commit_values(&open);
        Ok(())
    }

    fn set_all(&self, caller: &Caller, id: Id, buffer: User) -> Result<()> {
        let open = self.open_for(caller, id, Access::WRITE)?;
        let count = open.semaphores.len();
        buffer.probe(count * size_of::<u16>())?;
        open.catch_up(core::iter::empty())?;
        open.clear_adjustments(&open.body.adjustments, Adjustment::next_in_set, 2 * count + 2)?;
        for (number, semaphore) in open.semaphores.iter().enumerate() {
            let value: u16 = buffer.skip(number * size_of::<u16>()).read()?;
            semaphore.value.set(caller, i16::try_from(value).or(Err(Errno::RANGE))?.into());
            semaphore.pid.set(caller, caller.pid);
        }
        self.commit_values(&open);
        Ok(())
    }

    fn commit_values(&self, open: &LockedSet) {
        self.identity.changed.set(open.caller, timestamp());
        open.announce(|| News::Anything);
        open.caller.commit();
        open.serve_sleepers();
    }
}

impl LockedSet<'_> {
    fn query(&self, number: i32, command: i32) -> Result<i32> {
        let semaphore = self.semaphores.get(number as usize).ok_or(Errno::INVAL)?;
        self.catch_up(core::iter::once(number as u32))?;
        match command {
            libc::GETVAL => Ok(semaphore.value.get()),
            libc::GETPID => Ok(semaphore.pid.get()),
            _ => self.count_sleepers(number, command == libc::GETNCNT),
        }
    }

    /// A sleeper counts for the one operation that stopped it.
    fn count_sleepers(&self, number: i32, for_increase: bool) -> Result<i32> {
        self.body.sleepers.peek(self.caller).try_fold(0, |count, sleeper| {
            let sleeper = sleeper?;
            let obstacle = operations(&sleeper).nth(sleeper.entry.obstacle.get() as usize);
            let counts = obstacle
                .is_some_and(|it| i32::from(it.num) == number && it.alters() == for_increase);
            Ok(count + i32::from(counts))
        })
    }

    fn get_all(&self, buffer: User) -> Result<()> {
        const PART: usize = 64;
        self.catch_up_all()?;
        for (part, semaphores) in self.semaphores.chunks(PART).enumerate() {
            let mut values = [0; PART];
            for (value, semaphore) in values.iter_mut().zip(semaphores) {
                *value = semaphore.value.get() as u16;
            }
            buffer.skip(part * size_of_val(&values)).write_slice(&values[..semaphores.len()])?;
        }
        Ok(())
    }
}
