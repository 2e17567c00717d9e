//! Bringing a set up to date: applying what the dead left, and serving sleepers in Linux's order.
//!
//! The waker performs a sleeper's operations for it, one transaction per sleeper. The set's `news`
//! says that this is still to be done, so whoever locks the set next finishes for a killed waker.

use super::operate::Operations;
use super::set::{LockedSet, News};
use super::undo::{Actor, Adjustment};
use crate::namespace::{Field, Outcome, Step, Waiting, Word};
use crate::sys::abi::Sembuf;
use crate::{Errno, Result};

/// How many of the oldest sleepers watch for the death of an adjustment's owner. One is enough
/// unless it is stopped or killed, and a thousand would keep a CPU busy.
const SENTRIES: usize = 32;

pub fn operations<'a>(sleeper: &Waiting<'a>) -> impl Operations + use<'a> {
    sleeper.words.iter().map(Field::get).map(Sembuf::unpack)
}

impl<'a> LockedSet<'a> {
    /// Brings up to date as much as a call on the semaphores `numbers` can observe.
    #[inline(always)]
    pub fn catch_up(&self, numbers: impl Iterator<Item = u32>) -> Result<()> {
        if !self.body.sleepers.is_empty() {
            return self.catch_up_all();
        }
        for number in numbers {
            if self.find_orphan(&self.semaphore(number)?.adjustments, Adjustment::next)?.is_some() {
                return self.catch_up_all();
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub fn catch_up_all(&self) -> Result<()> {
        if self.body.news.get() != News::Anything {
            self.spread_news()?;
        }
        while let Some(orphan) =
            self.find_orphan(&self.body.adjustments, Adjustment::next_in_set)?
        {
            self.undo(&orphan.owner)?;
            self.spread_news()?;
        }
        self.spread_news()?;
        self.post_sentries();
        Ok(())
    }

    /// Follows a committed change. Nothing that goes wrong here can fail the call that made it.
    #[inline(always)]
    pub fn serve_sleepers(&self) {
        if !self.body.sleepers.is_empty() {
            let _ = self.spread_news();
            self.post_sentries();
        }
    }

    #[inline(never)]
    fn spread_news(&self) -> Result<()> {
        loop {
            let next = match self.body.news.get() {
                News::Nothing => return Ok(()),
                News::Anything if self.semaphores.iter().any(|it| it.value.get() == 0) => {
                    News::Zeroed
                }
                News::Anything => News::Altered,
                News::Zeroed => self.serve_waiters_for_zero().map(|()| News::Altered)?,
                // Serving one makes news of its own, and may suit an older sleeper.
                News::Altered if self.serve_oldest_alterer()? => continue,
                News::Altered => News::Nothing,
            };
            self.body.news.set(self.caller, next);
            self.caller.commit();
        }
    }

    /// Linux serves single operations before arrays, which shows in `GETPID`.
    fn serve_waiters_for_zero(&self) -> Result<()> {
        for arrays in [false, true] {
            self.body.sleepers.visit(self.caller, |sleeper| {
                if (sleeper.words.len() > 1) == arrays && !operations(&sleeper).any(Sembuf::alters)
                {
                    self.try_serve(sleeper);
                }
                Ok(Step::Continue)
            })?;
        }
        Ok(())
    }

    fn serve_oldest_alterer(&self) -> Result<bool> {
        let step = self.body.sleepers.visit(self.caller, |sleeper| {
            let is_served = operations(&sleeper).any(Sembuf::alters) && self.try_serve(sleeper);
            Ok(if is_served { Step::Stop } else { Step::Continue })
        });
        Ok(step? == Step::Stop)
    }

    /// Returns whether the sleeper's operations were performed. One that fails is woken too.
    fn try_serve(&self, sleeper: Waiting<'a>) -> bool {
        let (caller, operations) = (self.caller, operations(&sleeper));
        if let ([_], Some(only)) = (sleeper.words, operations.clone().next())
            && self.semaphore(only.num).is_ok_and(|it| only.applied_to(it.value.get()).is_none())
        {
            return false;
        }
        let actor = Actor { thread: sleeper.thread, token: sleeper.entry.token.get() };
        let prepared = caller.briefly(|| self.prepare(actor, operations.clone()));
        let outcome = match prepared.and_then(|()| self.perform(actor, operations)) {
            Ok(None) => Outcome::Done,
            Ok(Some(obstacle)) => {
                sleeper.entry.obstacle.put(obstacle.position);
                return false;
            }
            Err(errno @ (Errno::AGAIN | Errno::RANGE)) => Outcome::Failed(errno),
            // The trouble is ours, so the sleeper may do better itself.
            Err(_) => {
                caller.roll_back();
                Outcome::Retry
            }
        };
        sleeper.serve(caller, outcome) && outcome == Outcome::Done
    }

    /// Has the oldest sleepers poll, if a death could let them proceed.
    #[inline(never)]
    pub fn post_sentries(&self) {
        if !self.body.sleepers.is_empty() && self.has_adjustments() {
            let sleepers = self.body.sleepers.peek(self.caller).map_while(Result::ok);
            sleepers.take(SENTRIES).for_each(|sleeper| sleeper.alert(self.caller));
        }
    }
}
