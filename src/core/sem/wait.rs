//! A `semop` that has to wait.

use super::operate::Try;
use super::operation::Operations;
use super::set::LockedSet;
use super::set::{Activity, Semaphore, Set, SetActivity, UNDO, WAKE_UPS, ZERO_ARRAYS};
use crate::caller::Call;
use crate::memory::Word;
use crate::policy::SHORT_STRIDE;
use crate::process::{Liveness, Outcome, ProcessId, Scope, Tick};
use crate::registry::Id;
use crate::transaction::provide;
use crate::wait::{Holders, Request, WaitQueue};
use crate::{Attempt, Done, Failure::Damaged};
use core::sync::atomic::Ordering::Relaxed;

pub struct BlockedSemop<'a> {
    pub set: &'a Set,
    pub id: Id,
    pub operations: Operations<'a>,
    /// The semaphore that it was last found blocked on, and the value that this had.
    pub blocked: (&'a Semaphore, i32),
    /// The process of the sleeper ahead of it.
    pub ahead: ProcessId,
}

impl<'a, 'n: 'a> Request<'n> for BlockedSemop<'a> {
    type Answer = ();

    const STRIDE: u32 = SHORT_STRIDE;

    #[inline(always)]
    fn has_changed(&self) -> bool {
        self.blocked.0.value.get() != self.blocked.1
    }

    fn try_now(&mut self, call: &mut Call<'n>) -> Attempt<Option<Done<()>>> {
        let mut operations = self.operations.iter();
        if self.set.try_alone(call, self.id, operations.len() as u32, || operations.next())
            == Some(Ok(()))
        {
            return Ok(Some(Done::with(())));
        }
        match self.set.try_semop(call, self.id, self.operations)? {
            Try::Performed(done) => return Ok(Some(done)),
            Try::Blocked(semaphore, value) => self.blocked = (semaphore, value),
        }
        Ok(None)
    }

    fn enqueue(&mut self, call: &mut Call<'n>, holders: &mut Holders<'n>) -> Attempt<bool> {
        let (view, operations) = (call.view, self.operations);
        let set = self.set.lock(call, self.id)?;
        set.catch_up(call, operations.numbers())?;
        set.add_up(call, operations)?;
        let Some(position) = set.find_blocking(operations)? else { return Ok(false) };
        let queue = set.choose_queue(call, operations)?;
        if operations.alter() {
            set.narrow(view, operations, position, |activity| &activity.quiet)?;
        }
        let ahead = queue.newest(view)?.map(|sleeper| sleeper.process(view)).transpose()?;
        self.ahead = ahead.map_or(ProcessId::NOBODY, |process| process.owner());
        // The sleepers ahead watch a lone holder, and one of them will be the next.
        let mut count = 0;
        self.each_holder(call, |_| count += 1)?;
        if !self.watch_ahead(call, holders) || count != 1 {
            self.each_holder(call, |holder| holders.add(view, holder))?;
        }
        let entry = queue.add(call, set.held(), operations.iter().map(Word::pack), 0)?;
        entry.blocking.store(position);
        call.begin_wait(entry);
        Ok(true)
    }

    fn look(&mut self, call: &mut Call<'n>, holders: &mut Holders<'n>) -> Attempt<()> {
        self.set.header.confirm(self.id)?;
        // What is read without the lock may be half changed, so any doubt is settled under it.
        let (body, now, mut are_alive) = (&self.set.body, Tick::now(), true);
        let checked = self.each_holder(call, |holder| {
            are_alive &= call.observer.recheck(holder, Scope::Process, now) == Ok(Liveness::Alive);
        });
        let is_sound = checked.and_then(|()| self.watch(call, holders)).is_ok()
            && body.unlocked().duties.get() & (WAKE_UPS | UNDO) == 0
            && !body.raw.is_taken();
        if !(are_alive && is_sound) {
            let set = self.set.lock(call, self.id)?;
            set.catch_up(call, self.operations.numbers())?;
            self.watch(call, holders)?;
        }
        Ok(())
    }

    fn collect(&mut self, _: &mut Call<'n>, outcome: Outcome) -> Option<Done<()>> {
        (outcome == Outcome::Performed).then(|| Done::with(()))
    }
}

impl BlockedSemop<'_> {
    /// Shows `visit` every other process that has an adjustment on one of the call's semaphores.
    fn each_holder(&self, call: &Call, mut visit: impl FnMut(ProcessId)) -> Attempt<()> {
        let (view, mut last) = (call.view, None);
        let semaphores = self.set.body.unlocked().semaphores(view)?;
        for number in self.operations.numbers().filter(|&it| last.replace(it) != Some(it)) {
            let semaphore = semaphores.get(number as usize).ok_or(Damaged)?;
            let Some(activity) = view.follow(&semaphore.activity)? else { continue };
            let owners = activity.adjustments.all(view)?.iter().map(|it| it.share.get().owner);
            owners.filter(|&owner| owner != call.known_owner()).for_each(&mut visit);
        }
        Ok(())
    }

    /// Starts afresh with the sleeper ahead. Returns false if there is none that can be watched.
    fn watch_ahead<'n>(&self, call: &Call<'n>, holders: &mut Holders<'n>) -> bool {
        holders.clear();
        let is_other = self.ahead != call.known_owner() && self.ahead != ProcessId::NOBODY;
        is_other && holders.add_next(call.view, self.ahead)
    }

    fn watch<'n>(&self, call: &Call<'n>, holders: &mut Holders<'n>) -> Attempt<()> {
        self.watch_ahead(call, holders);
        self.each_holder(call, |holder| holders.add(call.view, holder))
    }
}

impl LockedSet<'_> {
    /// Records in each operation what the earlier ones add to its semaphore. A waker can then tell
    /// whether the call can proceed without trying it.
    fn add_up(&self, call: &mut Call, operations: Operations) -> Attempt<()> {
        for number in operations.numbers() {
            self.provide_activity(call, number)?.sum.store(0);
        }
        let activities = self.activities_of(call.view, operations.numbers());
        for ((word, operation), activity) in
            operations.0.iter().zip(operations.iter()).zip(activities)
        {
            let Activity { sum, .. } = activity?;
            word.store(operation.after(sum.load()).pack(), Relaxed);
            sum.store(sum.load().saturating_add(operation.change()));
        }
        Ok(())
    }

    /// The queue in which a call with these operations sleeps.
    fn choose_queue<'n>(
        &self,
        call: &mut Call<'n>,
        operations: Operations,
    ) -> Attempt<&'n WaitQueue> {
        let (view, set): (_, &SetActivity) = (call.view, provide(call, &self.body.activity)?);
        let first = self.activities_of(view, operations.numbers()).next().ok_or(Damaged)??;
        match operations.0.len() {
            1 if !operations.alter() => return Ok(&first.pending_const),
            _ if !operations.alter() => {
                return self.change_duties(call, ZERO_ARRAYS, 0).map(|()| &set.pending_const);
            }
            _ => {}
        }
        if operations.numbers().any(|number| number != first.number.get()) {
            for activity in self.activities_of(view, operations.numbers()) {
                self.merge(call, set, activity?)?;
            }
        }
        Ok(self.line_of(view, first)?.queue)
    }
}
