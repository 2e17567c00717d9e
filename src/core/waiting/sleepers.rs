//! The threads that sleep on one object, oldest first.
//!
//! The list belongs to the object and is guarded by its lock. A sleeper that leaves or dies does
//! not unlink itself: its entry goes stale, and whoever walks the list next drops it. Entries are
//! kept for reuse until the object is removed.

use crate::Result;
use crate::members::thread::{Thread, ThreadId};
use crate::namespace::{Caller, Field, Link, View, shared};
use crate::sys::{process, time};
use crate::waiting::seat::Outcome;
use core::sync::atomic::Ordering::SeqCst;

shared! {
    /// One wait. The words that say what it waits for follow.
    pub struct Sleeper {
        next: Link<Sleeper>,
        wait_number: Field<u32>,
        pub token: Field<ThreadId>,
        room: Field<u32>,
        length: Field<u32>,
        /// Which of the words could not be satisfied at the last attempt.
        pub obstacle: Field<u32>,
    }
}

shared! {
    pub struct Sleepers {
        first: Link<Sleeper>,
        last: Link<Sleeper>,
        spare: Link<Sleeper>,
    }
}

fn next(sleeper: &Sleeper) -> &Link<Sleeper> {
    &sleeper.next
}

/// A sleeper that was alive and waiting a moment ago.
#[derive(Clone, Copy)]
pub struct Waiting<'n> {
    pub entry: &'n Sleeper,
    pub thread: &'n Thread,
    pub words: &'n [Field<u64>],
}

impl Sleeper {
    fn waiting<'n>(&'n self, view: &View<'n>) -> Result<Option<Waiting<'n>>> {
        let thread = self.token.get().living(view)?;
        let Some(thread) = thread.filter(|thread| thread.wait.is_waiting(self.wait_number.get()))
        else {
            return Ok(None);
        };
        Ok(Some(Waiting { entry: self, thread, words: view.after(self, self.length.get())? }))
    }
}

impl<'n> Waiting<'n> {
    pub fn pid(&self) -> i32 {
        self.thread.process.pid.get()
    }

    /// Wakes the sleeper, and commits the transaction by doing so. Returns false, having rolled
    /// back, if it has left. A stopped sleeper takes nothing, as on Linux: it is told to retry.
    pub fn serve(&self, caller: &Caller<'n>, outcome: Outcome) -> bool {
        let (bell, wait_number) = (&self.thread.wait.bell, self.entry.wait_number.get());
        let takes_something = matches!(outcome, Outcome::Done | Outcome::Delivered(_));
        if takes_something
            && !time::is_awaited(bell, bell.load(SeqCst))
            && process::is_stopped(self.thread.tid.get())
        {
            caller.roll_back();
            caller.serve(self.thread, wait_number, Outcome::Retry);
            return false;
        }
        caller.serve(self.thread, wait_number, outcome)
    }

    /// Makes the sleeper poll often from now on.
    pub fn alert(&self, caller: &Caller<'n>) {
        let seat = &self.thread.wait;
        if !seat.is_vigilant.get() {
            seat.is_vigilant.put(true);
            caller.ring_later(&seat.bell);
        }
    }
}

/// Whether a walk over the sleepers goes on.
#[derive(PartialEq)]
pub enum Step {
    Continue,
    Stop,
}

impl Sleepers {
    /// False promises nothing: the entries may all be stale.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.first.get().is_none()
    }

    /// Adds the caller at the end, and commits. [`Caller::sleep`] must follow.
    pub fn join<'n>(
        &self,
        caller: &Caller<'n>,
        words: impl ExactSizeIterator<Item = u64>,
        obstacle: u32,
    ) -> Result<()> {
        let length = words.len() as u32;
        caller.thread.wait.clear(caller)?;
        if self.spare.get().is_none() {
            self.visit(caller, |_| Ok(Step::Continue))?;
        }
        let entry = self.take_entry(caller, length)?;
        caller
            .after::<_, Field<u64>>(entry, length)?
            .iter()
            .zip(words)
            .for_each(|(to, word)| to.put(word));
        entry.length.put(length);
        entry.obstacle.put(obstacle);
        entry.token.put(caller.token);
        entry.next.set(caller, None);
        caller.follow(&self.last)?.map_or(&self.first, next).set(caller, caller.link(entry));
        self.last.set(caller, caller.link(entry));
        entry.wait_number.put(caller.thread.wait.sit());
        caller.commit();
        Ok(())
    }

    fn take_entry<'n>(&self, caller: &Caller<'n>, length: u32) -> Result<&'n Sleeper> {
        let spare = caller.follow(&self.spare)?;
        if let Some(spare) = spare {
            self.spare.set(caller, spare.next.get());
            if spare.room.get() >= length {
                return Ok(spare);
            }
        }
        let room = length.max(8);
        let entry: &Sleeper = caller.allocate(room as usize * size_of::<u64>())?;
        entry.room.put(room);
        caller.free(spare.and_then(|spare| caller.link(spare)))?;
        Ok(entry)
    }

    /// Shows `f` each waiting sleeper, oldest first, and drops stale entries on the way. It starts
    /// with nothing uncommitted, and `f` must leave it so.
    pub fn visit<'n>(
        &self,
        caller: &Caller<'n>,
        mut f: impl FnMut(Waiting<'n>) -> Result<Step>,
    ) -> Result<Step> {
        let mut previous: Option<&Sleeper> = None;
        for entry in caller.walk(&self.first, next) {
            let entry = entry?;
            let waiting = entry.waiting(caller)?;
            let step = waiting.map_or(Ok(Step::Continue), &mut f)?;
            if waiting
                .is_some_and(|waiting| waiting.thread.wait.is_waiting(entry.wait_number.get()))
            {
                previous = Some(entry);
            } else {
                previous.map_or(&self.first, next).set(caller, entry.next.get());
                if entry.next.get().is_none() {
                    self.last.set(caller, previous.and_then(|previous| caller.link(previous)));
                }
                caller.push(&self.spare, next, entry);
                caller.commit();
            }
            if step == Step::Stop {
                return Ok(Step::Stop);
            }
        }
        Ok(Step::Continue)
    }

    pub fn wake_all(&self, caller: &Caller, outcome: Outcome) -> Result<()> {
        self.visit(caller, |sleeper| {
            sleeper.serve(caller, outcome);
            Ok(Step::Continue)
        })
        .map(drop)
    }

    /// Frees the entries of a list that [`Sleepers::wake_all`] has emptied.
    pub fn dismantle(&self, caller: &Caller) -> Result<()> {
        caller.free_list(&self.spare, next)
    }

    /// The waiting sleepers, without changing anything.
    pub fn peek<'n>(&self, view: &View<'n>) -> impl Iterator<Item = Result<Waiting<'n>>> {
        view.walk(&self.first, next)
            .filter_map(|entry| entry.and_then(|entry| entry.waiting(view)).transpose())
    }

    /// Reports the start and size of every entry. Returns whether the list's end is recorded right.
    pub fn audit(&self, view: &View, mut block: impl FnMut(u32, usize)) -> Result<bool> {
        for entry in view.walk(&self.first, next).chain(view.walk(&self.spare, next)) {
            let entry = entry?;
            let size = size_of::<Sleeper>() + entry.room.get() as usize * size_of::<u64>();
            block(view.link(entry).map_or(0, crate::namespace::Offset::granules), size);
        }
        let last = view.walk(&self.first, next).last().transpose()?;
        Ok(self.last.get() == last.and_then(|last| view.link(last)))
    }
}
