//! `semop` and `semtimedop`.

use super::set::{LockedSet, News, SEMVMX, Set};
use super::undo::{Actor, Adjustment};
use crate::namespace::{Caller, Linger, Outcome, WaitLimit, Word, word};
use crate::registry::{Access, Id, Limit};
use crate::root::root;
use crate::sys::abi::{Sembuf, Timespec};
use crate::sys::time::{Nanoseconds, SECOND, timestamp};
use crate::sys::user::User;
use crate::{DAMAGED, Errno, Result};
use core::mem::MaybeUninit;

const STRIDE: u32 = 4;

word!(
    Sembuf as AtomicU64,
    |it| u64::from(it.num) | u64::from(it.op as u16) << 16 | u64::from(it.flags as u16) << 32,
    |bits| Sembuf { num: bits as u16, op: (bits >> 16) as i16, flags: (bits >> 32) as i16 }
);

impl Sembuf {
    #[inline(always)]
    pub(super) fn alters(self) -> bool {
        self.op != 0
    }

    #[inline(always)]
    fn is_undone(self) -> bool {
        i32::from(self.flags) & libc::SEM_UNDO != 0 && self.alters()
    }

    #[inline(always)]
    fn access(self) -> Access {
        if self.alters() { Access::WRITE } else { Access::READ }
    }

    /// The value after the operation, or `None` if it has to wait.
    #[inline(always)]
    pub(super) fn applied_to(self, value: i32) -> Option<i32> {
        Some(value.wrapping_add(self.op.into()))
            .filter(|&new| if self.alters() { new >= 0 } else { new == 0 })
    }

    /// The adjustment after the operation.
    #[inline(always)]
    fn undone_with(self, amount: i32) -> Result<i32> {
        i16::try_from(amount.wrapping_sub(self.op.into())).map(i32::from).or(Err(Errno::RANGE))
    }

    #[inline(always)]
    fn may_block(self) -> bool {
        i32::from(self.flags) & libc::IPC_NOWAIT == 0 && self.op <= 0
    }
}

/// The operations of one call.
pub trait Operations: ExactSizeIterator<Item = Sembuf> + Clone {}
impl<T: ExactSizeIterator<Item = Sembuf> + Clone> Operations for T {}

/// The operation that has to wait, and the value that stopped it.
#[derive(Clone, Copy)]
pub struct Obstacle {
    pub position: u32,
    number: u16,
    value: i32,
}

#[inline(always)]
pub fn operate(caller: &Caller, id: Id, array: User, count: u32, timeout: User) -> Result<()> {
    let timeout = (!timeout.is_null()).then(|| timeout.read::<Timespec>()).transpose()?;
    if count > root(caller).limits.get(Limit::SemOpm) as u32 {
        return Err(Errno::TOOBIG);
    }
    match count {
        0 => Err(Errno::INVAL),
        1 => {
            let operation = array.read()?;
            let is_valid = timeout.is_none_or(|timeout| duration(timeout).is_ok());
            if is_valid && shortcut(caller, id, operation).is_some() {
                return Ok(());
            }
            run(caller, id, &[operation], timeout)
        }
        _ => run_many(caller, id, array, count as usize, timeout),
    }
}

#[inline(never)]
fn run_many(
    caller: &Caller,
    id: Id,
    array: User,
    count: usize,
    timeout: Option<Timespec>,
) -> Result<()> {
    let run = |operations: &[Sembuf]| run(caller, id, operations, timeout);
    match [MaybeUninit::uninit(); Limit::SemOpm.default() as usize].get_mut(..count) {
        Some(room) => run(array.read_slice(room)?),
        None => array.with_copy(count, run),
    }
}

#[inline(always)]
fn duration(timeout: Timespec) -> Result<Nanoseconds> {
    match (u64::try_from(timeout.seconds), timeout.nanoseconds as u64) {
        (Ok(seconds), rest @ 0..SECOND) => Ok(seconds.saturating_mul(SECOND).saturating_add(rest)),
        _ => Err(Errno::INVAL),
    }
}

#[cold]
#[inline(never)]
fn run(caller: &Caller, id: Id, operations: &[Sembuf], timeout: Option<Timespec>) -> Result<()> {
    let operations = operations.iter().copied();
    let timeout = timeout.map_or(Ok(Nanoseconds::MAX), duration)?;
    if timeout != Nanoseconds::MAX || operations.clone().any(Sembuf::may_block) {
        caller.limit_waits(WaitLimit::For(timeout));
    }
    let set = root(caller).sets.find(caller, id)?;
    if operations.clone().any(Sembuf::is_undone) {
        caller.identify()?;
    }
    let obstacle = set.attempt(caller, id, operations.clone())?.1;
    obstacle.map_or(Ok(()), |obstacle| set.run_when_possible(caller, id, operations, obstacle))
}

/// Performs one operation in the commonest case: it can proceed, nobody sleeps, and no other
/// thread's adjustment is involved. In any other case it changes nothing.
#[inline(always)]
fn shortcut(caller: &Caller, id: Id, operation: Sembuf) -> Option<()> {
    let now = timestamp();
    let set = root(caller).sets.find(caller, id).ok()?;
    let body = set.body.try_lock(caller)?;
    set.identity.confirm(id).ok()?;
    set.identity.check(caller, operation.access()).ok()?;
    let semaphore = body.semaphores(caller).ok()?.get(usize::from(operation.num))?;
    let value = operation.applied_to(semaphore.value.get()).filter(|&value| value <= SEMVMX)?;
    let adjustment = caller.follow(&semaphore.adjustments).ok()?;
    let is_own =
        |it: &Adjustment| it.owner.is_witnessed_by(caller.token) && it.next().get().is_none();
    (body.sleepers.is_empty() && adjustment.is_none_or(is_own)).then_some(())?;

    semaphore.pid.set(caller, caller.pid);
    body.operated.set(caller, now);
    let value = semaphore.value.change(|_| value);
    if operation.is_undone() {
        let amount = operation.undone_with(adjustment?.amount.get()).ok()?;
        caller.publish([adjustment?.amount.change(|_| amount), value]);
    } else {
        caller.publish([value]);
    }
    body.unlock();
    Some(())
}

impl Set {
    /// Performs the operations if they can all proceed. Returns with the lock still held.
    fn attempt<'a>(
        &'a self,
        caller: &'a Caller<'a>,
        id: Id,
        operations: impl Operations,
    ) -> Result<(LockedSet<'a>, Option<Obstacle>)> {
        let open = self.open(caller, id)?;
        if operations.clone().any(|operation| usize::from(operation.num) >= open.semaphores.len()) {
            return Err(Errno::FBIG);
        }
        let access =
            if operations.clone().any(Sembuf::alters) { Access::WRITE } else { Access::READ };
        self.identity.check(caller, access)?;
        open.catch_up(operations.clone().map(|operation| operation.num.into()))?;
        let actor = Actor { thread: caller.thread, token: caller.token };
        open.prepare(actor, operations.clone())?;
        let obstacle = open.perform(actor, operations)?;
        if obstacle.is_none() {
            caller.commit();
            open.serve_sleepers();
        }
        Ok((open, obstacle))
    }

    #[inline(never)]
    fn run_when_possible(
        &self,
        caller: &Caller,
        id: Id,
        operations: impl Operations,
        mut obstacle: Obstacle,
    ) -> Result<()> {
        let mut linger = Linger::default();
        loop {
            let watched = self.body.peek().semaphores(caller)?.get(usize::from(obstacle.number));
            let has_changed =
                || watched.is_none_or(|watched| watched.value.get() != obstacle.value);
            // A lock that passes from sleeper to sleeper is a convoy, which joining would prolong.
            let user = || watched.map(|watched| watched.pid.get());
            let first_user = user();
            let is_promising = linger.until(caller, STRIDE, has_changed)?
                || (user() != first_user && linger.renew(caller));
            let (open, Some(latest)) = self.attempt(caller, id, operations.clone())? else {
                return Ok(());
            };
            obstacle = latest;
            if !is_promising {
                open.body.sleepers.join(
                    caller,
                    operations.clone().map(Word::pack),
                    obstacle.position,
                )?;
                open.post_sentries();
                drop(open);
                if caller.sleep(|| self.open(caller, id)?.catch_up_all())? == Outcome::Done {
                    return Ok(());
                }
            }
        }
    }
}

impl LockedSet<'_> {
    /// Gets all the memory that [`LockedSet::perform`] needs. Commits.
    pub fn prepare(&self, actor: Actor, operations: impl Operations) -> Result<()> {
        self.caller.reserve(3 * operations.len() + 2)?;
        for operation in operations.filter(|operation| operation.is_undone()) {
            if self.adjustment_of(actor, self.semaphore(operation.num)?)?.is_none() {
                self.add_adjustment(actor, operation.num)?;
            }
        }
        Ok(())
    }

    /// Applies the operations in order and leaves them uncommitted, or applies none.
    pub fn perform(&self, actor: Actor, operations: impl Operations) -> Result<Option<Obstacle>> {
        let caller = self.caller;
        for (position, operation) in (0..).zip(operations.clone()) {
            if !self.step(actor, operation).inspect_err(|_| caller.roll_back())? {
                caller.roll_back();
                let value = self.semaphore(operation.num)?.value.get();
                let obstacle = Obstacle { position, number: operation.num, value };
                return if operation.may_block() { Ok(Some(obstacle)) } else { Err(Errno::AGAIN) };
            }
        }
        self.body.operated.set(caller, timestamp());
        if operations.clone().any(Sembuf::alters) {
            let is_zero = |operation: Sembuf| {
                self.semaphore(operation.num).is_ok_and(|it| it.value.get() == 0)
            };
            self.announce(|| {
                if operations.clone().any(is_zero) { News::Zeroed } else { News::Altered }
            });
        }
        Ok(None)
    }

    /// Applies one operation, unless it has to wait.
    fn step(&self, actor: Actor, operation: Sembuf) -> Result<bool> {
        let semaphore = self.semaphore(operation.num)?;
        let Some(value) = operation.applied_to(semaphore.value.get()) else { return Ok(false) };
        if value > SEMVMX {
            return Err(Errno::RANGE);
        }
        if operation.is_undone() {
            let adjustment = self.adjustment_of(actor, semaphore)?.ok_or(DAMAGED)?;
            adjustment.amount.set(self.caller, operation.undone_with(adjustment.amount.get())?);
        }
        semaphore.value.set(self.caller, value);
        semaphore.pid.set(self.caller, actor.thread.process.pid.get());
        Ok(true)
    }
}
