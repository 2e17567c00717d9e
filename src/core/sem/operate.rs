//! `semop` and `semtimedop`, as far as they need not wait.

use super::operation::Operations;
use super::set::{LockedSet, SEMVMX, Set};
use super::undo::Adjustment;
use crate::caller::{Call, WaitLimit};
use crate::process::{Attention, ThreadId};
use crate::memory::Word;
use crate::registry::{Access, Id, Limit, Object};
use crate::sys::abi::{Sembuf, Timespec};
use crate::sys::time::{self, Nanoseconds, SECOND, timestamp};
use crate::sys::user::User;
use crate::transaction::Transaction;
use crate::{Attempt, Done, Errno, Failure::Damaged, Result, refuse};
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;

/// A longer array is copied to the slot's scratch space, to spare the program's stack.
const MOST_ON_STACK: usize = 32;

/// The operation that has to wait, and the value that stopped it.
#[derive(Clone, Copy)]
pub struct Obstacle {
    pub position: u32,
    pub number: u16,
    pub value: i32,
}

pub enum Try<T> {
    Performed(T),
    Blocked(Obstacle),
}

#[inline(always)]
pub fn operate(
    call: &mut Call,
    id: Id,
    array: User,
    count: u32,
    timeout: User,
) -> Attempt<Done<()>> {
    let timeout = (!timeout.is_null()).then(|| timeout.read::<Timespec>()).transpose()?;
    if count > Limit::SemOpm.get(call.view) as u32 {
        return refuse(Errno::TOOBIG);
    }
    if count == 1 && timeout.is_none_or(|timeout| duration(timeout).is_ok()) {
        let stamp = timestamp();
        let [num, op, flags] = array.read_halves()?;
        let operation = Sembuf { num, op: op as i16, flags: flags as i16 };
        if let Some(done) = shortcut(call, id, operation, stamp, time::now) {
            return Ok(done);
        }
    }
    read_and_run(call, id, array, count as usize, timeout)
}

/// Being cold gives the shortcut the registers.
#[cold]
#[inline(never)]
fn read_and_run(
    call: &mut Call,
    id: Id,
    array: User,
    count: usize,
    timeout: Option<Timespec>,
) -> Attempt<Done<()>> {
    if count == 0 {
        return refuse(Errno::INVAL);
    }
    match [MaybeUninit::uninit(); MOST_ON_STACK].get_mut(..count) {
        Some(room) => run(call, id, array.read_slice(room)?.iter().copied(), timeout),
        None => run_many(call, id, array, count, timeout),
    }
}

#[inline(never)]
fn run_many(
    call: &mut Call,
    id: Id,
    array: User,
    count: usize,
    timeout: Option<Timespec>,
) -> Attempt<Done<()>> {
    array.probe(count * size_of::<Sembuf>())?;
    let copy = call.scratch(count * size_of::<Sembuf>())?;
    let operations = copy.chunks_exact(size_of::<Sembuf>()).map(|bytes| {
        let half =
            |at: usize| u16::from_ne_bytes([bytes[at].load(Relaxed), bytes[at + 1].load(Relaxed)]);
        Sembuf { num: half(0), op: half(2) as i16, flags: half(4) as i16 }
    });
    let result = array
        .read_bytes(copy)
        .map_err(Into::into)
        .and_then(|()| run(call, id, operations, timeout));
    call.free_large_buffers();
    result
}

#[inline(always)]
fn duration(timeout: Timespec) -> Result<Nanoseconds> {
    match (u64::try_from(timeout.seconds), timeout.nanoseconds as u64) {
        (Ok(seconds), rest @ 0..SECOND) => Ok(seconds.saturating_mul(SECOND).saturating_add(rest)),
        _ => Err(Errno::INVAL),
    }
}

#[inline(always)]
fn run(
    call: &mut Call,
    id: Id,
    operations: impl Operations,
    timeout: Option<Timespec>,
) -> Attempt<Done<()>> {
    let timeout = timeout.map_or(Ok(Nanoseconds::MAX), duration)?;
    if timeout != Nanoseconds::MAX || operations.clone().any(Sembuf::may_block) {
        call.limit_waits(WaitLimit::For(timeout));
    }
    let set = Set::registry(call.view).find(call, id)?;
    if operations.clone().any(Sembuf::is_undone) {
        call.owner()?;
    }
    set.perform_when_possible(call, id, operations)
}

/// Performs one operation in the commonest case: it can proceed, no sleeper is due, and no other
/// process's adjustment is involved. In any other case it changes nothing.
#[inline(always)]
pub(super) fn shortcut(
    call: &mut Call,
    id: Id,
    operation: Sembuf,
    stamp: i64,
    now: impl FnOnce() -> Nanoseconds,
) -> Option<Done<()>> {
    let caller = call.caller();
    let set = Set::registry(caller.view).find(caller, id).ok()?;
    let body = set.body.try_lock(call)?;
    set.header.confirm(id).ok()?;
    set.header.check(caller, operation.access()).ok()?;
    let semaphore = body.semaphores(caller.view).ok()?.get(usize::from(operation.num))?;
    let value = operation.applied_to(semaphore.value.get()).filter(|&value| value <= SEMVMX)?;
    if caller.view.follow(&semaphore.waits).ok()?.is_some_and(|it| it.is_anybody_due(now)) {
        return None;
    }
    let adjustment = caller.view.follow(&semaphore.adjustments).ok()?;
    let is_own =
        |it: &Adjustment| it.owner.get() == caller.process() && it.next().get().is_none();
    if !adjustment.is_none_or(is_own) {
        return None;
    }

    let tx = call.begin(body.held());
    if semaphore.pid.get().pack() != caller.identity.pid.pack() || body.operated.get() != stamp {
        tx.set(&semaphore.pid, caller.identity.pid).ok()?;
        tx.set(&body.operated, stamp).ok()?;
    }
    let value = semaphore.value.change(|_| value);
    if operation.is_undone() {
        let amount = operation.undone_with(adjustment?.amount.get()).ok()?;
        tx.publish([adjustment?.amount.change(|_| amount), value]).ok()
    } else {
        tx.publish([value]).ok()
    }
}

impl Set {
    /// Performs the operations if they can all proceed. Returns with the lock still held.
    pub(super) fn try_to_perform<'a, 'n: 'a>(
        &'a self,
        call: &mut Call<'n>,
        id: Id,
        operations: impl Operations,
    ) -> Attempt<(LockedSet<'a>, Try<Done<()>>)> {
        let set = self.lock(call, id)?;
        if operations.clone().any(|operation| usize::from(operation.num) >= set.semaphores.len()) {
            return refuse(Errno::FBIG);
        }
        let access =
            if operations.clone().any(Sembuf::alters) { Access::WRITE } else { Access::READ };
        self.header.check(call, access)?;
        let numbers = operations.clone().map(|operation| operation.num);
        set.catch_up(call, numbers.clone())?;
        let done = match set.perform(call, call.id(), operations.clone())? {
            Try::Performed(tx) => Try::Performed(tx.finish(())),
            Try::Blocked(obstacle) => Try::Blocked(obstacle),
        };
        let result = match done {
            Try::Performed(done) => Try::Performed(
                done.then(|| set.serve(call, numbers, || set.has_zeroed(operations.clone()))),
            ),
            blocked => blocked,
        };
        Ok((set, result))
    }
}

impl LockedSet<'_> {
    /// Nothing is prepared for a call whose first operation has to wait.
    #[inline(always)]
    fn first_obstacle(&self, mut operations: impl Operations) -> Attempt<Option<Obstacle>> {
        let Some(first) = operations.next() else { return Ok(None) };
        let value = self.semaphore(first.num)?.value.get();
        let obstacle = Obstacle { position: 0, number: first.num, value };
        Ok(first.applied_to(value).is_none().then_some(obstacle))
    }

    /// The first operation that has to wait, if there is one before any that is out of range.
    pub fn find_obstacle(
        &self,
        call: &mut Call,
        operations: impl Operations,
    ) -> Attempt<Option<Obstacle>> {
        if let Some(obstacle) = self.first_obstacle(operations.clone())? {
            return Ok(Some(obstacle));
        }
        call.reserve(operations.len())?;
        let (last, trial) = (operations.len() as u32 - 1, call.begin(self.held()));
        for (position, operation) in (0..).zip(operations) {
            let field = &self.semaphore(operation.num)?.value;
            match operation.applied_to(field.get()) {
                Some(value) if value > SEMVMX || position == last => break,
                Some(value) => trial.set(field, value)?,
                None => {
                    drop(trial);
                    return Ok(Some(Obstacle {
                        position,
                        number: operation.num,
                        value: field.get(),
                    }));
                }
            }
        }
        Ok(None)
    }

    /// Applies the operations in order on behalf of `thread`, and leaves them uncommitted. Or
    /// applies none, and fails if the one that has to wait may not.
    pub fn perform<'t, 'n>(
        &'t self,
        call: &'t mut Call<'n>,
        thread: ThreadId,
        operations: impl Operations,
    ) -> Attempt<Try<Transaction<'t, 'n>>> {
        let blocked = |obstacle: Obstacle| match operations.clone().nth(obstacle.position as usize)
        {
            Some(operation) if operation.may_block() => Ok(Try::Blocked(obstacle)),
            _ => refuse(Errno::AGAIN),
        };
        if let Some(obstacle) = self.first_obstacle(operations.clone())? {
            return blocked(obstacle);
        }
        let (member, pid) = match thread == call.id() {
            true => (call.view.process(call.process())?.owner(), call.identity.pid),
            false => {
                let process = call.view.process(call.view.slot(thread.number())?.process())?;
                (process.owner(), process.pid())
            }
        };
        call.reserve(3 * operations.len() + 1)?;
        for operation in operations.clone().filter(|operation| operation.alters()) {
            let semaphore = self.semaphore(operation.num)?;
            if operation.is_undone() && semaphore.adjustment_of(call.view, member)?.is_none() {
                self.add_adjustment(call, (member, pid), operation.num)?;
            }
            if semaphore.waits.get().is_some() {
                let attention =
                    if operation.is_undone() { Attention::Soon } else { Attention::Regular };
                self.alert(call, semaphore, attention)?;
            }
        }

        let tx = call.begin(self.held());
        for (position, operation) in (0..).zip(operations.clone()) {
            let semaphore = self.semaphore(operation.num)?;
            let Some(value) = operation.applied_to(semaphore.value.get()) else {
                drop(tx);
                return blocked(Obstacle {
                    position,
                    number: operation.num,
                    value: semaphore.value.get(),
                });
            };
            if value > SEMVMX {
                return refuse(Errno::RANGE);
            }
            if operation.is_undone() {
                let amount = &semaphore.adjustment_of(tx.view(), member)?.ok_or(Damaged)?.amount;
                tx.set(amount, operation.undone_with(amount.get())?)?;
            }
            tx.set(&semaphore.value, value)?;
            tx.set(&semaphore.pid, pid)?;
        }
        tx.set(&self.body.operated, timestamp())?;
        Ok(Try::Performed(tx))
    }
}
