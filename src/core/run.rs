//! Making a call: attempts, until one is done or refused.

use crate::caller::{Call, Caller};
use crate::{Attempt, Done, Errno, Failure, Result, msg, proc, shm};

/// The thread that makes calls, and what it does between two attempts.
pub trait Thread<'n>: Copy {
    /// Joins the namespace if need be.
    fn caller(self) -> Attempt<&'n Caller<'n>>;

    /// Lets signal handlers and cancellation act. No lock is held, and nothing that needs dropping,
    /// so this need not return. An error becomes the call's.
    fn give_way(self) -> Result<()>;

    /// Reports that the namespace is damaged, and returns the errno for that.
    fn report_damage(self) -> Errno;
}

/// Runs `body` until it has an answer. Only an attempt that did nothing is followed by another.
#[inline(always)]
pub fn run<'n, R>(
    thread: impl Thread<'n>,
    mut body: impl FnMut(&mut Call<'n>) -> Attempt<Done<R>>,
) -> Result<R> {
    match attempt(thread, &mut body) {
        Ok(answer) => Ok(answer),
        Err(Failure::Refused(errno)) => Err(errno),
        Err(failure) => persist(thread, failure, body),
    }
}

/// Runs `body`, which either answers at once or does nothing. This gives no answer either if something
/// has to be attended to first.
#[inline(always)]
pub fn run_at_once<'n, R>(
    caller: &'n Caller<'n>,
    body: impl FnOnce(&mut Call<'n>) -> Option<R>,
) -> Option<R> {
    if proc::has_drafts(caller.view) { None } else { caller.attempt(body) }
}

/// An error that follows an effect is a refusal from here on, which is never tried again.
#[inline(always)]
fn attempt<'n, R>(
    thread: impl Thread<'n>,
    body: &mut impl FnMut(&mut Call<'n>) -> Attempt<Done<R>>,
) -> Attempt<R> {
    let caller = thread.caller()?;
    if proc::has_drafts(caller.view) {
        proc::apply_drafts(caller)?;
    }
    caller.attempt(
        #[inline(always)]
        |call| body(call)?.0.map_err(Failure::Refused),
    )
}

#[cold]
#[inline(never)]
fn persist<'n, R>(
    thread: impl Thread<'n>,
    mut failure: Failure,
    mut body: impl FnMut(&mut Call<'n>) -> Attempt<Done<R>>,
) -> Result<R> {
    let mut has_reclaimed = false;
    loop {
        match failure {
            Failure::Refused(errno) => return Err(errno),
            Failure::Restart | Failure::Busy => thread.give_way()?,
            Failure::NoRoom if has_reclaimed => return Err(Errno::NOMEM),
            Failure::NoRoom => {
                let _ = thread.caller().map(reclaim);
                has_reclaimed = true;
            }
            Failure::Damaged => return Err(thread.report_damage()),
        }
        match attempt(thread, &mut body) {
            Ok(answer) => return Ok(answer),
            Err(next) => failure = next,
        }
    }
}

/// Frees what is kept only for speed or by the dead. Whatever is locked is passed over.
#[cold]
fn reclaim<'n>(caller: &'n Caller<'n>) {
    caller.attempt(|call| {
        let _ = call.briefly(shm::sweep);
        let _ = call.briefly(msg::release_idle_rings);
        let _ = call.briefly(clear_vacant_slots);
        let _ = call.briefly(Call::trim_heap);
    });
}

fn clear_vacant_slots(call: &mut Call) -> Attempt<()> {
    for found in call.view.slots() {
        let number = found?.0.number();
        if let Some(claim) = call.observer.claim_slot(number, call.process())? {
            call.free_buffers(claim.slot, 0)?;
            call.free_kept_entry(&claim)?;
        }
    }
    Ok(())
}
