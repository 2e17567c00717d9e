//! `semop` and `semtimedop`. Every array takes the same path, whether it proceeds, fails or waits.

use super::adjustments::Actor;
use super::operation::{Operation, Operations};
use super::perform::Hitch;
use super::set::{LockedSet, Semaphore, Set, WAKE_UPS};
use super::wait::BlockedSemop;
use crate::caller::{Call, WaitLimit};
use crate::process::ProcessId;
use crate::registry::{Access, Id, Limit, Object};
use crate::sys::abi::{Sembuf, Timespec};
use crate::sys::time::{Nanoseconds, SECOND};
use crate::sys::user::User;
use crate::{Attempt, Done, Errno, refuse, wait};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// A longer array is copied to the slot's scratch space, to spare the program's stack.
const MOST_ON_STACK: usize = 8;

/// A call whose arguments have been read.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub id: Id,
    pub operations: Operations<'a>,
    /// The bits of all the operations together, which show whether any alters or is undone.
    union: Operation,
    highest: u16,
}

pub enum Try<'a> {
    Performed(Done<()>),
    /// The call has to wait, because this semaphore has this value.
    Blocked(&'a Semaphore, i32),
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
    } else if count == 0 {
        return refuse(Errno::INVAL);
    }
    let on_stack = [const { AtomicU64::new(0) }; MOST_ON_STACK];
    let room = match on_stack.get(..count as usize) {
        Some(room) => room,
        None => borrow_room(call, array, count as usize)?,
    };
    let result = read_and_run(call, id, array, room, timeout);
    if room.len() > MOST_ON_STACK {
        call.free_large_buffers();
    }
    result
}

#[cold]
#[inline(never)]
fn borrow_room<'n>(call: &mut Call<'n>, array: User, count: usize) -> Attempt<&'n [AtomicU64]> {
    array.probe(count * size_of::<Sembuf>())?;
    let scratch = call.scratch(count * size_of::<AtomicU64>())?;
    call.view.slice_at(call.view.position_of(scratch.as_ptr().addr()), count)
}

#[inline(always)]
fn read_and_run(
    call: &mut Call,
    id: Id,
    array: User,
    room: &[AtomicU64],
    timeout: Option<Timespec>,
) -> Attempt<Done<()>> {
    let mut request = Request { id, operations: Operations(room), union: Operation(0), highest: 0 };
    for (place, word) in room.iter().enumerate() {
        let operation = Operation::new(array.skip(place * size_of::<Sembuf>()).read_halves()?);
        word.store(operation.0, Relaxed);
        request.union.0 |= operation.0;
        request.highest = request.highest.max(operation.number());
    }
    let timeout = timeout.map_or(Ok(Nanoseconds::MAX), duration)?;
    // Only a call that can wait may be ended by a signal while it waits for the lock.
    if timeout != Nanoseconds::MAX || request.operations.iter().any(Operation::may_block) {
        call.limit_waits(WaitLimit::For(timeout));
    }
    let set = Set::registry(call.view).find(call, id)?;
    if request.union.has_undo() {
        call.owner()?;
    }
    match set.try_semop(call, request)? {
        Try::Performed(done) => Ok(done),
        Try::Blocked(semaphore, value) => wait_for(call, set, request, (semaphore, value)),
    }
}

#[cold]
#[inline(never)]
fn wait_for<'a, 'n: 'a>(
    call: &mut Call<'n>,
    set: &'a Set,
    semop: Request<'a>,
    blocked: (&'a Semaphore, i32),
) -> Attempt<Done<()>> {
    wait::until(call, BlockedSemop { set, semop, blocked, ahead: ProcessId::NOBODY })
}

#[inline(always)]
fn duration(timeout: Timespec) -> Attempt<Nanoseconds> {
    match (u64::try_from(timeout.seconds), timeout.nanoseconds as u64) {
        (Ok(seconds), rest @ 0..SECOND) => Ok(seconds.saturating_mul(SECOND).saturating_add(rest)),
        _ => refuse(Errno::INVAL),
    }
}

impl Set {
    /// Performs the operations if they can all proceed, and serves the sleepers that this concerns.
    #[inline(always)]
    pub(super) fn try_semop<'a, 'n: 'a>(
        &'a self,
        call: &mut Call<'n>,
        request: Request,
    ) -> Attempt<Try<'a>> {
        let Request { id, operations, union, highest } = request;
        let set = self.lock(call, id)?;
        if usize::from(highest) >= set.semaphores.len() {
            return refuse(Errno::FBIG);
        }
        self.header.check(call, if union.alters() { Access::WRITE } else { Access::READ })?;
        let actor = Actor { owner: call.known_owner(), pid: call.identity.pid };
        let mut has_caught_up = set.body.duties.get() != 0;
        if has_caught_up {
            set.catch_up_on_all(call)?;
        }
        loop {
            let tx = set.begin_operations(call, operations)?;
            let hitch = match set.perform(&tx, actor, operations, has_caught_up)? {
                Ok(false) if set.body.duties.get() == 0 => {
                    return Ok(Try::Performed(tx.finish(())));
                }
                Ok(_) => {
                    tx.make(set.body.duties.change(|duties| duties | WAKE_UPS))?;
                    return Ok(Try::Performed(
                        tx.finish(()).then(|| set.follow_semop(call, request)),
                    ));
                }
                Err(hitch) => hitch,
            };
            drop(tx);
            match hitch {
                Hitch::Blocked(semaphore) => {
                    return Ok(Try::Blocked(semaphore, semaphore.value.get()));
                }
                Hitch::MustReserve => set.reserve_adjustments(call, operations)?,
                Hitch::MustCatchUp => {
                    set.catch_up(call, operations.numbers())?;
                    has_caught_up = true;
                }
            }
        }
    }
}

impl LockedSet<'_> {
    #[inline(never)]
    fn follow_semop(&self, call: &mut Call, request: Request) -> Attempt<()> {
        let has_zeroed = || request.union.alters() && self.has_zeroed(request.operations);
        self.update(call, request.operations.numbers(), has_zeroed)
    }
}
