//! Serving the sleepers after a change, in Linux's order: those that wait for zero first, and then
//! the oldest that can proceed. The waker performs each one's operations in a transaction of its own.
//!
//! A sleeper that is found blocked narrows the *quiet* interval of each semaphore that this depended
//! on. A change that stays inside the intervals cannot affect any sleeper, and so looks at none. A
//! walk along a queue stops as soon as the sleepers that it has served have brought the values back
//! inside. So the time grows with the sleepers that are woken, and not with those that stay.

use super::adjustments::Actor;
use super::operation::{Interval, Operations};
use super::perform::Hitch;
use super::set::{Activity, LockedSet, SetActivity, WAKE_UPS, ZERO_ARRAYS};
use crate::caller::Call;
use crate::journal::Next;
use crate::memory::{Atomic, View};
use crate::process::Outcome;
use crate::wait::{Step, WaitQueue, Waiter};
use crate::{Attempt, Errno, Failure};

/// A queue of sleepers that alter something, and the semaphores that they name.
#[derive(Clone, Copy)]
pub struct Line<'n> {
    pub queue: &'n WaitQueue,
    first: &'n Activity,
    /// This is there if the queue is the set's own.
    shared: Option<&'n SetActivity>,
}

impl<'n> Line<'n> {
    /// The semaphores from `first` on.
    fn members_from(
        self,
        view: View<'n>,
        first: &'n Activity,
    ) -> impl Iterator<Item = Attempt<&'n Activity>> + use<'n> {
        let next: Next<Activity> = Activity::next_merged;
        let rest = self.shared.map(|_| view.walk(next(first), next));
        core::iter::once(Ok(first)).chain(rest.into_iter().flatten())
    }

    pub fn members(self, view: View<'n>) -> impl Iterator<Item = Attempt<&'n Activity>> + use<'n> {
        self.members_from(view, self.first)
    }
}

/// How a walk along a line ends early.
enum Walk {
    /// Every value is back in its quiet interval, so the rest of the line stays blocked.
    Settled,
    /// A sleeper that the walk has passed may fare differently now.
    Restart,
}

impl LockedSet<'_> {
    /// The line of those who alter the semaphore.
    pub fn line_of<'n>(&self, view: View<'n>, activity: &'n Activity) -> Attempt<Line<'n>> {
        if !activity.is_merged.get() {
            return Ok(Line { queue: &activity.pending_alter, first: activity, shared: None });
        }
        let set = view.follow(&self.body.activity)?.ok_or(Failure::Damaged)?;
        let first = view.follow(&set.merged)?.ok_or(Failure::Damaged)?;
        Ok(Line { queue: &set.pending_alter, first, shared: Some(set) })
    }

    /// Follows a change to the semaphores `numbers`. `has_zeroed` says whether Linux would try the
    /// arrays of waits for zero again.
    #[inline(never)]
    pub fn update(
        &self,
        call: &mut Call,
        numbers: impl Iterator<Item = u32> + Clone,
        has_zeroed: impl Fn() -> bool,
    ) -> Attempt<()> {
        let view = call.view;
        self.update_each(call, || self.activities_of(view, numbers.clone()), has_zeroed)
    }

    /// Follows a change that may have been to any semaphore.
    pub fn update_all(&self, call: &mut Call) -> Attempt<()> {
        let view = call.view;
        self.update_each(call, || self.body.activities(view), || self.is_any_zero())
    }

    fn update_each<'n, I: Iterator<Item = Attempt<&'n Activity>>>(
        &self,
        call: &mut Call<'n>,
        changed: impl Fn() -> I,
        has_zeroed: impl Fn() -> bool,
    ) -> Attempt<()> {
        self.wake_const_ops(call, changed(), has_zeroed)?;
        for activity in changed() {
            if !self.is_quiet(activity?)? {
                self.update_queue(call, self.line_of(call.view, activity?)?)?;
            }
        }
        self.change_duties(call, 0, WAKE_UPS)
    }

    pub fn is_any_zero(&self) -> bool {
        self.semaphores.iter().any(|it| it.value.get() == 0)
    }

    /// Whether these operations, which have just been performed, left one of their semaphores at zero.
    pub fn has_zeroed(&self, operations: Operations) -> bool {
        operations
            .numbers()
            .any(|number| self.semaphore(number).is_ok_and(|it| it.value.get() == 0))
    }

    fn is_quiet(&self, activity: &Activity) -> Attempt<bool> {
        Ok(activity.quiet.load().contains(self.value_of(activity)?))
    }

    /// Serves the sleepers that only wait for zero.
    fn wake_const_ops<'n>(
        &self,
        call: &mut Call<'n>,
        changed: impl Iterator<Item = Attempt<&'n Activity>>,
        has_zeroed: impl Fn() -> bool,
    ) -> Attempt<()> {
        for activity in changed {
            if !activity?.pending_const.is_empty() && self.value_of(activity?)? == 0 {
                self.wake_const_queue(call, &activity?.pending_const)?;
            }
        }
        if self.body.duties.get() & ZERO_ARRAYS != 0 && has_zeroed() {
            let set = call.view.follow(&self.body.activity)?.ok_or(Failure::Damaged)?;
            self.wake_const_queue(call, &set.pending_const)?;
            if set.pending_const.is_empty() {
                self.change_duties(call, 0, ZERO_ARRAYS)?;
            }
        }
        Ok(())
    }

    fn wake_const_queue(&self, call: &mut Call, queue: &WaitQueue) -> Attempt<()> {
        let visited = queue.visit(call, self.held(), |call, sleeper| {
            let operations = Operations::of(&sleeper, call.view)?;
            match self.find_blocking(operations)? {
                Some(position) => sleeper.entry.blocking.store(position),
                None => self.serve(call, sleeper, operations),
            }
            Ok(Step::<()>::Continue)
        });
        visited.map(drop)
    }

    /// Serves the sleepers of a line that can proceed, and leaves its values in their quiet intervals.
    fn update_queue<'n>(&self, call: &mut Call<'n>, line: Line<'n>) -> Attempt<()> {
        let view = call.view;
        // The old intervals describe a sleeper only as long as it waits for the same operation.
        let (mut loud, mut has_any_moved) = (line.first, false);
        loop {
            line.members(view)
                .try_for_each(|it| it.map(|it| it.next_quiet.store(Interval::ALL)))?;
            let walk = line.queue.visit(call, self.held(), |call, sleeper| {
                let operations = Operations::of(&sleeper, view)?;
                if let Some(position) = self.find_blocking(operations)? {
                    has_any_moved |= sleeper.entry.blocking.load() != position;
                    sleeper.entry.blocking.store(position);
                    self.narrow(view, operations, position, |it| &it.next_quiet)?;
                    return Ok(Step::Continue);
                }
                self.serve(call, sleeper, operations);
                let changed = || self.activities_of(view, operations.numbers());
                self.wake_const_ops(call, changed(), || self.has_zeroed(operations))?;
                let mut members = line.members_from(view, loud).chain(line.members(view));
                match members.find(|&it| it.and_then(|it| self.is_quiet(it)) != Ok(true)) {
                    Some(member) => loud = member?,
                    None if !has_any_moved => return Ok(Step::Stop(Walk::Settled)),
                    None => {}
                }
                for activity in changed() {
                    if !activity?.next_quiet.load().contains(self.value_of(activity?)?) {
                        return Ok(Step::Stop(Walk::Restart));
                    }
                }
                Ok(Step::Continue)
            })?;
            match walk {
                Some(Walk::Restart) => {}
                Some(Walk::Settled) if !line.queue.is_empty() => return Ok(()),
                Some(Walk::Settled) | None => break,
            }
        }
        for member in line.members(view) {
            member?.quiet.store(member?.next_quiet.load());
        }
        line.shared.filter(|_| line.queue.is_empty()).map_or(Ok(()), |set| self.unmerge(call, set))
    }

    /// The position of the operation that a sleeper has to wait for. There is none if its call would
    /// now succeed or fail.
    pub fn find_blocking(&self, operations: Operations) -> Attempt<Option<u32>> {
        for (position, operation) in (0..).zip(operations.iter()) {
            if !operation.proceeds_at().contains(self.semaphore(operation.number())?.value.get()) {
                return Ok(operation.may_block().then_some(position));
            }
        }
        Ok(None)
    }

    /// Narrows the `interval` of each semaphore to where a sleeper stays blocked at `position`.
    pub fn narrow(
        &self,
        view: View,
        operations: Operations,
        position: u32,
        interval: impl Fn(&Activity) -> &Atomic<Interval>,
    ) -> Attempt<()> {
        for operation in operations.iter().take(position as usize + 1) {
            let semaphore = self.semaphore(operation.number())?;
            let interval = interval(view.follow(&semaphore.activity)?.ok_or(Failure::Damaged)?);
            interval.store(interval.load().and(operation.fares_alike_at(semaphore.value.get())));
        }
        Ok(())
    }

    /// Ends the sleeper's wait, one way or another.
    fn serve<'n>(&self, call: &mut Call<'n>, sleeper: Waiter<'n>, operations: Operations) {
        let perform = |call: &mut Call<'n>| {
            let process = sleeper.process(call.view)?;
            let actor = Actor { owner: process.owner(), pid: process.pid() };
            if !sleeper.can_take(call)? {
                return Ok(None);
            }
            // The second try follows the reserving of room for its adjustments.
            for _ in 0..2 {
                let mut tx = self.begin_operations(call, operations)?;
                match self.perform(&mut tx, actor, operations)? {
                    Ok(_) => return Ok(sleeper.serve(tx, Outcome::Performed)),
                    Err(Hitch::MustReserve) => drop(tx),
                    Err(Hitch::Blocked(_)) => break,
                }
                self.reserve_adjustments(call, operations)?;
            }
            Ok(None)
        };
        let outcome = match call.briefly(perform) {
            Ok(Some(_)) => return,
            Err(Failure::Refused(errno @ (Errno::AGAIN | Errno::RANGE))) => Outcome::Failed(errno),
            // It is stopped, or the trouble is ours. Either way it may do better by itself.
            _ => Outcome::Retry,
        };
        sleeper.dismiss(call, self.held(), outcome);
    }

    /// Moves the sleepers that alter a semaphore into the set's queue. Nobody there names that
    /// semaphore yet, so it does not matter that they come last.
    pub fn merge(&self, call: &mut Call, set: &SetActivity, activity: &Activity) -> Attempt<()> {
        if !activity.is_merged.get() {
            let tx = call.begin(self.held());
            set.pending_alter.splice(&tx, &activity.pending_alter)?;
            tx.push(&set.merged, Activity::next_merged, activity)?;
            tx.set(&activity.is_merged, true)?;
            tx.commit();
        }
        Ok(())
    }

    /// Gives each semaphore its own queue again, once the set's is empty.
    fn unmerge(&self, call: &mut Call, set: &SetActivity) -> Attempt<()> {
        for activity in call.view.walk(&set.merged, Activity::next_merged) {
            let (activity, tx) = (activity?, call.begin(self.held()));
            tx.set(&set.merged, activity.next_merged().get())?;
            tx.set(&activity.is_merged, false)?;
            tx.commit();
        }
        Ok(())
    }
}
