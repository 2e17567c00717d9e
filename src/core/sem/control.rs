//! `semget` and `semctl`.

use super::operation::{SEMVMX, blocking_operation};
use super::set::{Activity, LockedSet, Semaphore, Set, WAKE_UPS};
use crate::caller::Call;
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
#[inline(always)]
pub fn control(
    call: &mut Call,
    id: Id,
    number: i32,
    command: i32,
    value: i32,
    buffer: User,
) -> Attempt<Done<i32>> {
    match command {
        libc::GETVAL | libc::GETPID | libc::GETNCNT | libc::GETZCNT => Set::registry(call.view)
            .find(call, id.checked()?)?
            .query(call, id, number, command)
            .map(Done::with),
        _ => command_on_set(call, id, number, command, value, buffer),
    }
}

#[inline(never)]
fn command_on_set(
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
    #[inline(always)]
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
        if set.body.activity.get().is_some() {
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

    #[inline(always)]
    fn query(&self, call: &mut Call, id: Id, number: i32, command: i32) -> Attempt<i32> {
        let set = self.lock_for(call, id, Access::READ)?;
        let semaphore = set.semaphores.get(number as usize).ok_or(Errno::INVAL)?;
        let activity = set.catch_up_on(call, semaphore, number)?;
        match command {
            libc::GETVAL => Ok(semaphore.value.get()),
            libc::GETPID => {
                let pid = semaphore.pid.get();
                drop(set);
                Ok(call.number_of(pid))
            }
            _ => {
                activity.map_or(Ok(0), |it| set.count_sleepers(call, it, command == libc::GETNCNT))
            }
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
        let activity = set.catch_up_on(call, semaphore, number)?;
        let tx = call.begin(set.held());
        activity.map_or(Ok(()), |activity| activity.adjustments.clear(&tx))?;
        tx.set(&semaphore.value, value)?;
        tx.set(&semaphore.pid, tx.caller().identity.pid)?;
        tx.set(&self.header.changed, timestamp())?;
        if set.body.duties.get() == 0 && !activity.is_some_and(|it| it.is_concerned_by(value)) {
            return Ok(tx.finish(()));
        }
        tx.make(set.body.duties.change(|duties| duties | WAKE_UPS))?;
        Ok(tx.finish(()).then(|| set.update(call, once(number as u32), || set.is_any_zero())))
    }

    fn set_all(&self, call: &mut Call, id: Id, buffer: User) -> Attempt<Done<()>> {
        let set = self.lock_for(call, id, Access::WRITE)?;
        let count = set.semaphores.len();
        buffer.probe(count * size_of::<u16>())?;
        set.catch_up_on_all(call)?;
        call.reserve(set.body.activities(call.view).count() + 2 * count + 2)?;
        let tx = call.begin(set.held());
        set.body.activities(tx.view()).try_for_each(|it| it?.adjustments.clear(&tx))?;
        tx.make(set.body.duties.change(|duties| duties | WAKE_UPS))?;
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
        Ok(tx.finish(()).then(|| set.update_all(call)))
    }

    fn set_header(&self, call: &mut Call, id: Id, new: &SemidDs) -> Attempt<Done<()>> {
        let set = self.lock(call, id)?;
        self.header.check_control(call)?;
        // A look-up by key reads the permissions without the set's lock.
        let _registry = Self::registry(call.view).lock(call)?;
        let tx = call.begin(set.held());
        self.header.update(&tx, &new.perm)?;
        Ok(tx.finish(()))
    }

    fn remove(&self, call: &mut Call, id: Id) -> Attempt<Done<()>> {
        let set = self.lock(call, id)?;
        self.header.check_control(call)?;
        if set.body.activity.get().is_some() {
            set.catch_up_on_all(call)?;
        }
        let sets = Self::registry(call.view).lock(call)?;
        Ok(sets.remove(call.begin(sets.held()), self)?.then(|| sets.finish_removal(call)))
    }
}

impl LockedSet<'_> {
    /// Catches up on one semaphore, and returns its activity.
    #[inline(always)]
    fn catch_up_on<'n>(
        &self,
        call: &mut Call<'n>,
        semaphore: &Semaphore,
        number: i32,
    ) -> Attempt<Option<&'n Activity>> {
        let activity = call.view.follow(&semaphore.activity)?;
        let is_shared = |it: &Activity| it.amount_if_alone(call.known_owner()).is_none();
        if self.body.duties.get() != 0 || activity.is_some_and(is_shared) {
            self.catch_up(call, once(number as u32))?;
            return call.view.follow(&semaphore.activity);
        }
        Ok(activity)
    }

    /// A sleeper counts for the one operation that it waits for.
    #[inline(never)]
    fn count_sleepers(&self, call: &Call, activity: &Activity, for_increase: bool) -> Attempt<i32> {
        let (view, mut count) = (call.view, 0);
        let arrays = view.follow(&self.body.activity)?.map(|set| &set.pending_const);
        let queues = [self.line_of(view, activity)?.queue, &activity.pending_const];
        for sleeper in queues.into_iter().chain(arrays).flat_map(|queue| queue.waiters(view)) {
            let sleeper = sleeper?;
            let waits_here = blocking_operation(&sleeper).is_some_and(|(number, change)| {
                u32::from(number) == activity.number.get() && (change != 0) == for_increase
            });
            if waits_here && sleeper.is_alive(call.observer)? {
                sleeper.slot.wait.note_seen();
                count += 1;
            }
        }
        Ok(count)
    }
}
