//! Thread slots. Each thread that makes a call owns one for the rest of its life.
//!
//! Holding a slot's [`Life`] is what owning it means. Whoever takes over a dead thread's slot,
//! for a moment or for good, first repairs what that thread left: [`Thread::take_over`] is the
//! only recovery routine there is.

use crate::members::owner::Process;
use crate::memory::header::FIRST_THREADS;
use crate::namespace::{Caller, Field, Gate, Link, Offset, View, shared, word};
use crate::sys::life::Life;
use crate::sys::time::{self, MILLISECOND};
use crate::transaction::journal::Journal;
use crate::transaction::paged;
use crate::waiting::seat::WaitSlot;
use crate::{DAMAGED, Errno, RESTART, Result};
use crossbeam::utils::CachePadded;

const PER_PAGE: u32 = 64;

/// Slot 0 is borrowed by a thread that found no slot and must add some.
const DOORMAN: u32 = 0;

pub type ThreadPage = [Thread; PER_PAGE as usize];

shared! {
    pub struct Thread {
        pub life: Life,
        /// Counts the slot's owners.
        generation: Field<u32>,
        pub tid: Field<i32>,
        pub process: Process,
        pub wait: CachePadded<WaitSlot>,
        /// This thread's share of counters that the layers above sum over all slots.
        pub shard: CachePadded<[Field<i64>; 2]>,
        pub journal: CachePadded<Journal>,
    }
}

shared! {
    pub struct Threads {
        /// How many slots are in play.
        count: Field<u32>,
        /// Where the last search ended.
        cursor: Field<u32>,
        /// The first page is in the fixed part, so its link is unused.
        pub pages: [Link<ThreadPage>; 1024],
    }
}

/// Names one thread: its slot, and which of the slot's owners it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ThreadId(u64);

word!(ThreadId as AtomicU64, |token| token.0, |bits| ThreadId(bits));

impl ThreadId {
    pub const NOBODY: Self = Self(0);

    #[inline(always)]
    fn generation(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub fn slot<'n>(self, view: &View<'n>) -> Result<&'n Thread> {
        view.get(Offset::new(self.0 as u32).ok_or(DAMAGED)?)
    }

    /// The thread's slot, if the thread still runs.
    #[inline(always)]
    pub fn living<'n>(self, view: &View<'n>) -> Result<Option<&'n Thread>> {
        if self == Self::NOBODY {
            return Ok(None);
        }
        // A new owner raises the generation before it writes its ID, so the ID is read first.
        let thread = self.slot(view)?;
        Ok((thread.is_running() && thread.generation.get() == self.generation()).then_some(thread))
    }
}

impl Thread {
    #[inline(always)]
    pub fn is_running(&self) -> bool {
        self.life.holder() == Some(self.tid.get())
    }

    pub fn token(&self, view: &View) -> ThreadId {
        let slot = view.link(self).map_or(0, Offset::granules);
        ThreadId(u64::from(self.generation.get()) << 32 | u64::from(slot))
    }

    /// Takes the slot unless a living thread has it, and repairs what its last owner left.
    fn take_over(&self, view: &View) -> Result<bool> {
        if !self.life.try_hold() {
            return Ok(false);
        }
        self.tid.put(0);
        let repair = || {
            self.journal.recover(view, view.link(self).ok_or(DAMAGED)?)?;
            self.wait.withdraw(view, self).map(|_| true)
        };
        repair().inspect_err(|_| self.life.release())
    }

    /// Runs `f` on the repaired slot, unless a living thread has it.
    pub fn if_vacant<R>(&self, view: &View, f: impl FnOnce() -> R) -> Result<Option<R>> {
        Ok(self.take_over(view)?.then(f).inspect(|_| self.life.release()))
    }

    /// Makes the calling thread the slot's owner, unless it has one.
    fn claim(&self, view: &View) -> Result<bool> {
        let is_ours = self.take_over(view)?;
        if is_ours {
            self.generation.put(self.generation.get().wrapping_add(1));
            self.process.begin(view);
            self.tid.put(rustix::thread::gettid().as_raw_pid());
        }
        Ok(is_ours)
    }
}

impl Threads {
    pub(crate) fn initialise(&self) {
        self.count.put(8);
    }

    fn slot<'n>(&self, view: &View<'n>, number: u32) -> Result<&'n Thread> {
        let page: &ThreadPage = match (number / PER_PAGE) as usize {
            0 => view.at(FIRST_THREADS)?,
            page => view.follow(self.pages.get(page).ok_or(DAMAGED)?)?.ok_or(DAMAGED)?,
        };
        Ok(&page[(number % PER_PAGE) as usize])
    }

    pub(crate) fn claim<'n>(&self, view: &View<'n>, gate: &'n Gate) -> Result<&'n Thread> {
        loop {
            let count = self.count.get();
            let cursor = self.cursor.get().min(count).max(1);
            for number in (cursor..count).chain(1..cursor) {
                let thread = self.slot(view, number)?;
                if thread.claim(view)? {
                    self.cursor.put(number);
                    return Ok(thread);
                }
            }
            self.add_slots(view, gate, count)?;
        }
    }

    fn add_slots<'n>(&self, view: &View<'n>, gate: &'n Gate, count: u32) -> Result<()> {
        let doorman = self.slot(view, DOORMAN)?;
        if !doorman.claim(view)? {
            doorman.life.bury_if_false();
            time::nap(MILLISECOND);
            return Err(RESTART);
        }
        let caller = Caller::in_slot(View::new(view.namespace), doorman, gate);
        if self.count.get() != count {
            return Ok(());
        }
        let page = count / PER_PAGE;
        if page > 0 {
            paged::provide(&caller, self.pages.get(page as usize).ok_or(Errno::NOMEM)?)?;
        }
        self.count.put((2 * count.max(1)).min((page + 1) * PER_PAGE));
        Ok(())
    }
}

impl<'n> View<'n> {
    /// Every slot in play, owned or not.
    pub fn threads(&self) -> impl Iterator<Item = Result<&'n Thread>> {
        let threads = &self.header().threads;
        (0..threads.count.get()).map(move |number| threads.slot(self, number))
    }

    /// A running thread of the process `pid` that `accept` likes.
    pub fn find_thread(&self, pid: i32, accept: impl Fn(&Thread) -> bool) -> ThreadId {
        let candidate = |thread: &Thread| {
            let token = thread.token(self);
            let fits = thread.is_running() && thread.process.pid.get() == pid && accept(thread);
            (fits && matches!(token.living(self), Ok(Some(_)))).then_some(token)
        };
        self.threads().map_while(Result::ok).find_map(candidate).unwrap_or(ThreadId::NOBODY)
    }

    /// Whether `holder` is dead and its journal dealt with, so that its locks may be taken.
    pub fn recover(&self, holder: ThreadId) -> Result<bool> {
        let thread = holder.slot(self)?;
        if thread.generation.get() != holder.generation() {
            return Ok(true);
        }
        if thread.life.holder().is_some() {
            return Ok(false);
        }
        // A damaged lock word could name any place, and taking over writes to it.
        if !self.threads().any(|slot| slot.is_ok_and(|slot| self.link(slot) == self.link(thread))) {
            return Err(DAMAGED);
        }
        Ok(thread.if_vacant(self, || ())?.is_some())
    }

    /// Declares every thread dead, and repairs what they left. Nobody else may have this mapping.
    pub fn bury_all_threads(&self) -> Result<()> {
        self.threads().try_for_each(|thread| {
            let thread = thread?;
            thread.life.bury_regardless();
            thread.if_vacant(self, || ()).map(drop)
        })
    }
}
