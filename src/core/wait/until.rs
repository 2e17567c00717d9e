//! The wait loop: spin, queue, yield, sleep.

use super::{Holders, linger};
use crate::caller::{Call, Phase, WaitLimit};
use crate::policy::{FIRST_POLL, LOOK, SHORTEST_NAP, next_nap};
use crate::process::Outcome;
use crate::sys::time::{self, Nanoseconds};
use crate::{Attempt, Done, Errno, Failure, refuse};
use core::sync::atomic::Ordering::SeqCst;

/// A call that has been found blocked.
pub trait Request<'n> {
    type Answer;

    /// A spinning caller looks at the object after this many pauses.
    const STRIDE: u32;

    /// Whether the object has changed since the call was last found blocked. This takes no lock.
    fn has_changed(&self) -> bool;

    /// Makes the call, unless it is still blocked.
    fn try_now(&mut self, call: &mut Call<'n>) -> Attempt<Option<Done<Self::Answer>>>;

    /// Joins the object's wait queue. Returns false instead if the call is no longer blocked.
    fn enqueue(&mut self, call: &mut Call<'n>, holders: &mut Holders<'n>) -> Attempt<bool>;

    /// Finishes whatever a dead waker or a dead holder has left undone, and names the holders again.
    /// It takes a lock only if something seems to be amiss. A refusal ends the wait.
    fn look(&mut self, call: &mut Call<'n>, holders: &mut Holders<'n>) -> Attempt<()>;

    /// The call's answer, if the waker's `outcome` has completed it.
    fn collect(&mut self, call: &mut Call<'n>, outcome: Outcome) -> Option<Done<Self::Answer>>;
}

/// Waits until `request` is done, or until a signal or its time-out ends it.
#[inline(always)]
pub fn until<'n, R: Request<'n>>(call: &mut Call<'n>, mut request: R) -> Attempt<Done<R::Answer>> {
    let began = time::now();
    let (mut now, mut has_queued) = (began, false);
    call.wake_now();
    loop {
        call.time_left(now)?;
        let has_spun =
            !has_queued && linger::spin(call, began, now, R::STRIDE, || request.has_changed());
        if !has_spun {
            if !core::mem::replace(&mut has_queued, true) {
                call.slot().wait.note_start(began);
            }
            if let Some(outcome) = wait_in_line(call, &mut request)?
                && let Some(done) = request.collect(call, outcome)
            {
                call.pace.has_woken.set(false);
                return Ok(done);
            }
        }
        if let Some(done) = request.try_now(call)? {
            if has_spun {
                call.pace.spinning.reward();
            }
            call.pace.has_woken.set(false);
            return Ok(done);
        }
        now = time::now();
    }
}

/// Queues, and returns the outcome that a waker gave. There is none if the call need not queue.
#[inline(never)]
fn wait_in_line<'n, R: Request<'n>>(
    call: &mut Call<'n>,
    request: &mut R,
) -> Attempt<Option<Outcome>> {
    let (wait, mut holders) = (&call.slot().wait, Holders::new());
    if !request.enqueue(call, &mut holders)? {
        return Ok(None);
    }
    call.wake_now();
    let number = wait.last_number();
    let slept = match linger::yield_until_served(call) {
        true => Ok(()),
        false => sleep(call, &mut holders, &mut |call, holders| request.look(call, holders)),
    };
    // A signal handler that was installed behind our back may have used the slot for its own wait.
    if wait.last_number() != number {
        return refuse(Errno::INTR);
    }
    // A waker that came first outranks a signal or a time-out, because what it did has happened.
    match (wait.withdraw(), slept) {
        (Some(Outcome::Failed(errno)), _) => refuse(errno),
        (None, Err(reason)) => Err(reason),
        (outcome, _) => Ok(outcome),
    }
}

type Look<'a, 'n> = &'a mut dyn FnMut(&mut Call<'n>, &mut Holders<'n>) -> Attempt<()>;

/// Sleeps until the caller is served, and fails if it may wait no longer.
#[inline(never)]
fn sleep<'n>(call: &mut Call<'n>, holders: &mut Holders<'n>, look: Look<'_, 'n>) -> Attempt<()> {
    let (wait, start) = (&call.slot().wait, time::now());
    // A sleeper keeps its place even if a holder's death takes it out of the kernel for a moment.
    wait.note_seen();
    // What cannot be watched is polled for: soon after any news, and then ever less often.
    let (mut shortest, mut since) = (FIRST_POLL, start);
    let (mut now, mut look_at, mut was_busy) = (start, None, false);
    loop {
        // This is read before all that a change of it announces, so the kernel cannot sleep past one.
        let word = wait.futex.load(SeqCst);
        if holders.take_news() {
            (shortest, since, look_at) = (SHORTEST_NAP, now, Some(now));
        }
        if wait.is_served() {
            return Ok(());
        }
        let left = match call.time_left(now) {
            // A post or a death that came in time must count, however late it is noticed.
            Err(Failure::Refused(Errno::AGAIN)) => {
                let _ = call.briefly(|call| look(call, holders));
                return refuse(Errno::AGAIN);
            }
            left => left?,
        };
        let next = *look_at.get_or_insert_with(|| {
            holders.prepare();
            now + if holders.has_unwatched { next_nap(shortest, now - since) } else { LOOK }
        });
        if now < next {
            doze(call, holders, word, left.min(next - now))?;
        } else {
            // A waker that holds the lock may be waiting to find this sleeper in its line.
            match call.with_limit(WaitLimit::Immediate, |call| look(call, holders)) {
                Ok(()) => was_busy = false,
                Err(Failure::Busy | Failure::NoRoom) => {
                    holders.clear();
                    holders.has_unwatched = true;
                    if !core::mem::replace(&mut was_busy, true) {
                        (shortest, since) = (SHORTEST_NAP, now);
                    }
                }
                Err(failure) => return Err(failure),
            }
            call.wake_now();
            look_at = None;
        }
        now = time::now();
    }
}

fn doze(call: &Call, holders: &Holders, word: u32, limit: Nanoseconds) -> Attempt<()> {
    let wait = &call.slot().wait;
    call.gate.note_sleep();
    call.gate.move_to(Phase::Asleep);
    let result = wait.in_kernel(|| holders.wait(&wait.futex, word, limit));
    call.gate.move_to(Phase::Inside);
    Ok(result?)
}
