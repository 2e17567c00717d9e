//! `semget` and `semctl`.

use super::operation::obstacle_of;
use super::set::{LockedSet, SEMVMX, Semaphore, Set};
use crate::caller::Call;
use crate::process::Attention;
use crate::registry::{Access, Id, Key, Limit, Lookup, Object};
use crate::sys::abi::{SemInfo, SemidDs};
use crate::sys::time::timestamp;
use crate::sys::user::User;
use crate::{Attempt, Done, Errno, refuse};
use core::iter::once;
use core::mem::MaybeUninit;

/// How many values are copied at a time.
const PART: usize = 64;

#[inline(always)]
pub fn get(call: &mut Call, key: Key, count: i32, flags: i32) -> Attempt<Done<Id>> {
    let view = call.view;
    if count < 0 || i64::from(count) > Limit::SemMsl.get(view) {
        return refuse(Errno::INVAL);
    }
    Set::registry(view).get(
        call,
        key,
        flags,
        move |set| count as u64 <= set.weight(),
        move |call, sets| match count {
            0 => refuse(Errno::INVAL),
            _ if sets.weight() as i64 + i64::from(count) > Limit::SemMns.get(call.view) => {
                refuse(Errno::NOSPC)
            }
            _ => sets.create(call, key, flags, Limit::SemMni.get(call.view), |tx, set| {
                set.initialise(tx, count as u32)
            }),
        },
    )
}

/// `value` and `buffer` are the two readings of the last argument, which is a union.
pub fn control(
    call: &mut Call,
    id: Id,
    number: i32,
    command: i32,
    value: i32,
    buffer: User,
) -> Attempt<Done<i32>> {
    let (id, caller) = (id.checked()?, call.caller());
    let find = || Set::registry(caller.view).find(caller, id);
    let done = match command {
        libc::IPC_STAT => return stat(call, Lookup::Id(id), buffer),
        libc::SEM_STAT => return stat(call, Lookup::Index(id, Access::READ), buffer),
        libc::SEM_STAT_ANY => return stat(call, Lookup::Index(id, Access::NONE), buffer),
        libc::IPC_INFO | libc::SEM_INFO => return info(call, command == libc::SEM_INFO, buffer),
        libc::GETVAL | libc::GETPID | libc::GETNCNT | libc::GETZCNT => {
            return find()?.query(call, id, number, command).map(Done::with);
        }
        libc::GETALL => find()?.get_all(call, id, buffer),
        libc::SETVAL if !(0..=SEMVMX).contains(&value) => refuse(Errno::RANGE),
        libc::SETVAL => find()?.set_value(call, id, number, value),
        libc::SETALL => {
            let result = find()?.set_all(call, id, buffer);
            call.free_large_buffers();
            result
        }
        libc::IPC_SET => {
            let new = buffer.read::<SemidDs>()?;
            find()?.set_header(call, id, &new)
        }
        libc::IPC_RMID => find()?.remove(call, id),
        _ => refuse(Errno::INVAL),
    };
    Ok(done?.map(|()| 0))
}

fn stat(call: &mut Call, lookup: Lookup, buffer: User) -> Attempt<Done<i32>> {
    let (set, id) = Set::registry(call.view).look_up(call.view, lookup)?;
    buffer.write(&set.status(call, id, lookup.access())?)?;
    Ok(Done::with(lookup.result(id)))
}

fn info(call: &mut Call, with_usage: bool, buffer: User) -> Attempt<Done<i32>> {
    let census = Set::registry(call.view).census(call)?;
    let (usz, aem) =
        if with_usage { (census.live as i32, census.weight as i32) } else { (20, SEMVMX) };
    buffer.write(&SemInfo {
        mni: Limit::SemMni.get(call.view) as i32,
        mns: Limit::SemMns.get(call.view) as i32,
        msl: Limit::SemMsl.get(call.view) as i32,
        opm: Limit::SemOpm.get(call.view) as i32,
        vmx: SEMVMX,
        usz,
        aem,
        // Linux reports these constants and uses none of them.
        map: Limit::SemMns.default() as i32,
        mnu: Limit::SemMns.default() as i32,
        ume: Limit::SemOpm.default() as i32,
    })?;
    Ok(Done::with(census.highest))
}

impl Set {
    fn lock_for<'a, 'n: 'a>(
        &'a self,
        call: &Call<'n>,
        id: Id,
        access: Access,
    ) -> Attempt<LockedSet<'a>> {
        let set = self.lock(call, id)?;
        self.header.check(call, access).map(|()| set)
    }

    pub fn status(&self, call: &mut Call, id: Id, access: Access) -> Attempt<SemidDs> {
        let set = self.lock_for(call, id, access)?;
        if set.body.adjustments.get().is_some() || set.body.waits.get().is_some() {
            set.catch_up_on_all(call)?;
        }
        Ok(SemidDs {
            perm: self.header.describe(call.view),
            otime: set.body.operated.get(),
            ctime: self.header.changed.get(),
            nsems: set.semaphores.len() as u64,
            ..SemidDs::default()
        })
    }

    fn query(&self, call: &mut Call, id: Id, number: i32, command: i32) -> Attempt<i32> {
        let set = self.lock_for(call, id, Access::READ)?;
        let semaphore = set.semaphores.get(number as usize).ok_or(Errno::INVAL)?;
        set.catch_up_on(call, number)?;
        match command {
            libc::GETVAL => Ok(semaphore.value.get()),
            libc::GETPID => {
                let pid = semaphore.pid.get();
                drop(set);
                Ok(call.number_of(pid))
            }
            _ => set.count_sleepers(call, semaphore, command == libc::GETNCNT),
        }
    }

    fn get_all(&self, call: &mut Call, id: Id, buffer: User) -> Attempt<Done<()>> {
        let set = self.lock_for(call, id, Access::READ)?;
        set.catch_up_on_all(call)?;
        for (part, semaphores) in set.semaphores.chunks(PART).enumerate() {
            let mut values = [0; PART];
            for (value, semaphore) in values.iter_mut().zip(semaphores) {
                *value = semaphore.value.get() as u16;
            }
            buffer.skip(part * size_of_val(&values)).write_slice(&values[..semaphores.len()])?;
        }
        Ok(Done::with(()))
    }

    fn set_value(&self, call: &mut Call, id: Id, number: i32, value: i32) -> Attempt<Done<()>> {
        let set = self.lock(call, id)?;
        let semaphore = set.semaphores.get(number as usize).ok_or(Errno::INVAL)?;
        self.header.check(call, Access::WRITE)?;
        set.catch_up_on(call, number)?;
        set.alert(call, semaphore, Attention::Regular)?;
        let tx = set.clear_adjustments(call, Some(semaphore), 3)?;
        tx.set(&semaphore.value, value)?;
        tx.set(&semaphore.pid, tx.caller().identity.pid)?;
        tx.set(&self.header.changed, timestamp())?;
        Ok(tx
            .finish(())
            .then(|| set.serve(call, u16::try_from(number).into_iter(), || set.is_any_zero())))
    }

    fn set_all(&self, call: &mut Call, id: Id, buffer: User) -> Attempt<Done<()>> {
        let set = self.lock_for(call, id, Access::WRITE)?;
        let count = set.semaphores.len();
        buffer.probe(count * size_of::<u16>())?;
        set.catch_up_on_all(call)?;
        for list in set.body.lists(call.view) {
            list?.alert(call, Attention::Regular)?;
        }
        let tx = set.clear_adjustments(call, None, 2 * count + 1)?;
        for (part, semaphores) in set.semaphores.chunks(PART).enumerate() {
            let mut room = [MaybeUninit::<u16>::uninit(); PART];
            let values =
                buffer.skip(part * size_of_val(&room)).read_slice(&mut room[..semaphores.len()])?;
            for (semaphore, &value) in semaphores.iter().zip(values) {
                tx.set(&semaphore.value, i16::try_from(value).or(Err(Errno::RANGE))?.into())?;
                tx.set(&semaphore.pid, tx.caller().identity.pid)?;
            }
        }
        tx.set(&self.header.changed, timestamp())?;
        Ok(tx.finish(()).then(|| set.serve_all(call)))
    }

    fn set_header(&self, call: &mut Call, id: Id, new: &SemidDs) -> Attempt<Done<()>> {
        let set = self.lock(call, id)?;
        self.header.check_control(call)?;
        let tx = call.begin(set.held());
        self.header.update(&tx, &new.perm)?;
        Ok(tx.finish(()))
    }

    fn remove(&self, call: &mut Call, id: Id) -> Attempt<Done<()>> {
        let set = self.lock(call, id)?;
        self.header.check_control(call)?;
        if set.body.waits.get().is_some() {
            set.catch_up_on_all(call)?;
        }
        set.body.lists(call.view).try_for_each(|list| list?.alert_all(call))?;
        let sets = Self::registry(call.view).lock(call)?;
        Ok(sets.remove(call.begin(sets.held()), self)?.then(|| sets.finish_removal(call)))
    }
}

impl LockedSet<'_> {
    /// Operations can name only the first 65,536 semaphores, so the rest never fall behind.
    fn catch_up_on(&self, call: &mut Call, number: i32) -> Attempt<()> {
        u16::try_from(number).map_or(Ok(()), |number| self.catch_up(call, once(number)))
    }

    /// A sleeper counts for the one operation that stopped it.
    fn count_sleepers(
        &self,
        call: &Call,
        semaphore: &Semaphore,
        for_increase: bool,
    ) -> Attempt<i32> {
        let (Some(waits), Some(all)) =
            (call.view.follow(&semaphore.waits)?, call.view.follow(&self.body.waits)?)
        else {
            return Ok(0);
        };
        let spanning = Some(&all.spanning).filter(|_| waits.is_spanned());
        let lists = [&waits.takers, &waits.others].into_iter().chain(spanning);
        lists.flat_map(|list| list.waiters(call.observer)).try_fold(0, |count, sleeper| {
            let sleeper = sleeper?;
            let is_stopped_here = obstacle_of(&sleeper).is_some_and(|it| {
                u32::from(it.num) == waits.number.get() && it.alters() == for_increase
            });
            Ok(count
                + i32::from(
                    is_stopped_here && sleeper.is_due() && sleeper.is_alive(call.observer)?,
                ))
        })
    }
}
