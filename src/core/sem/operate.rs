//! `semop` and `semtimedop`, with everything checked in Linux's order.

use super::adjustments::Actor;
use super::operation::{Operation, Operations};
use super::perform::Hitch;
use super::set::{Semaphore, Set, WAKE_UPS};
use super::wait::BlockedSemop;
use crate::caller::{Call, WaitLimit};
use crate::memory::Word;
use crate::process::ProcessId;
use crate::registry::{Access, Id, Limit, Object};
use crate::sys::abi::{Sembuf, Timespec};
use crate::sys::time::{Nanoseconds, SECOND};
use crate::sys::user::User;
use crate::{Attempt, Done, Errno, refuse, wait};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// A longer array is copied to the slot's scratch space, to spare the program's stack.
const MOST_ON_STACK: usize = 32;

pub enum Try<'a> {
    Performed(Done<()>),
    /// The call has to wait, because this semaphore has this value.
    Blocked(&'a Semaphore, i32),
}

#[inline(always)]
pub(super) fn read(array: User) -> Option<Operation> {
    array.read_halves().ok().map(Operation::new)
}

#[inline(always)]
pub(super) fn duration(timeout: Timespec) -> Option<Nanoseconds> {
    match (u64::try_from(timeout.seconds), timeout.nanoseconds as u64) {
        (Ok(seconds), rest @ 0..SECOND) => {
            Some(seconds.saturating_mul(SECOND).saturating_add(rest))
        }
        _ => None,
    }
}

#[inline(never)]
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
    let count = count as usize;
    let on_stack = [const { AtomicU64::new(0) }; MOST_ON_STACK];
    let room = match on_stack.get(..count) {
        Some([]) => return refuse(Errno::INVAL),
        Some(room) => room,
        None => {
            array.probe(count * size_of::<Sembuf>())?;
            let scratch = call.scratch(count * size_of::<AtomicU64>())?;
            call.view.slice_at(call.view.position_of(scratch.as_ptr().addr()), count)?
        }
    };
    let mut copy_and_run = || {
        for (place, word) in room.iter().enumerate() {
            word.store(
                read(array.skip(place * size_of::<Sembuf>())).ok_or(Errno::FAULT)?.pack(),
                Relaxed,
            );
        }
        let timeout = timeout.map_or(Some(Nanoseconds::MAX), duration).ok_or(Errno::INVAL)?;
        run(call, id, Operations(room), timeout)
    };
    let result = copy_and_run();
    if count > MOST_ON_STACK {
        call.free_large_buffers();
    }
    result
}

#[inline(always)]
fn run(call: &mut Call, id: Id, operations: Operations, timeout: Nanoseconds) -> Attempt<Done<()>> {
    // Only a call that can wait may be ended by a signal while it waits for the lock.
    if timeout != Nanoseconds::MAX || operations.iter().any(Operation::may_block) {
        call.limit_waits(WaitLimit::For(timeout));
    }
    let set = Set::registry(call.view).find(call, id)?;
    if operations.iter().any(Operation::is_undone) {
        call.owner()?;
    }
    let blocked = match set.try_semop(call, id, operations)? {
        Try::Performed(done) => return Ok(done),
        Try::Blocked(semaphore, value) => (semaphore, value),
    };
    wait::until(call, BlockedSemop { set, id, operations, blocked, ahead: ProcessId::NOBODY })
}

impl Set {
    /// Performs the operations if they can all proceed, and serves the sleepers that this concerns.
    #[inline(never)]
    pub(super) fn try_semop<'a, 'n: 'a>(
        &'a self,
        call: &mut Call<'n>,
        id: Id,
        operations: Operations,
    ) -> Attempt<Try<'a>> {
        let (set, alters) = (self.lock(call, id)?, operations.alter());
        if operations.numbers().any(|number| number as usize >= set.semaphores.len()) {
            return refuse(Errno::FBIG);
        }
        self.header.check(call, if alters { Access::WRITE } else { Access::READ })?;
        set.catch_up(call, operations.numbers())?;
        let actor = Actor { owner: call.known_owner(), pid: call.identity.pid };
        loop {
            let mut tx = set.begin_operations(call, operations)?;
            match set.perform(&mut tx, actor, operations)? {
                Ok(false) if set.body.duties.get() == 0 => {
                    return Ok(Try::Performed(tx.finish(())));
                }
                Ok(_) => {
                    tx.make(set.body.duties.change(|duties| duties | WAKE_UPS))?;
                    let has_zeroed = || alters && set.has_zeroed(operations);
                    let done =
                        tx.finish(()).then(|| set.update(call, operations.numbers(), has_zeroed));
                    return Ok(Try::Performed(done));
                }
                Err(Hitch::Blocked(semaphore)) => {
                    drop(tx);
                    return Ok(Try::Blocked(semaphore, semaphore.value.get()));
                }
                Err(Hitch::MustReserve) => drop(tx),
            }
            set.reserve_adjustments(call, operations)?;
        }
    }
}
