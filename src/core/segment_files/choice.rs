//! Choosing the place for a segment's bytes.
//!
//! Touching a page for which a file system has no room raises `SIGBUS`. On a disk and in a small
//! store, a segment's file therefore gets all its storage at once. A large store in memory is
//! different: it fills up only about when memory does, and allocating would waste memory that Linux
//! takes only page by page. There the room is set aside by accounting.

use super::backing::{Backing, Stage};
use super::kernel;
use super::places::Place;
use super::pool::Pool;
use crate::caller::Call;
use crate::memory::View;
use crate::process::Tick;
use crate::store::unshared::own_ipc_space;
use crate::store::{Area, Cause, Demand};
use crate::sys::abi::IpcPerm;
use crate::sys::file::{self, Space};
use crate::sys::time;
use crate::transaction::Held;
use crate::{Attempt, Errno};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A store in memory is small up to this size. Docker gives /dev/shm 64 MiB.
const SMALL_STORE: u64 = 1 << 30;
/// A sixteenth of the store, but at most this, is left free for queues and sets to grow into.
const MOST_HEADROOM: u64 = 64 << 20;

/// What the choice depends on, besides the segment's length.
pub struct Needs<'a> {
    pub is_executable: bool,
    /// Whether the bytes must stay off a disk.
    pub is_locked: bool,
    /// The owner and mode that the segment would have in the kernel, if it may go there.
    pub in_kernel: &'a dyn Fn() -> Option<IpcPerm>,
    /// Sums [`Backing::reservation_used`] over the segments, until it has reached the given amount.
    pub reservations_used: &'a dyn Fn(u64) -> Attempt<u64>,
}

/// Whether the segment has a place now. A cause says why this process could not find out.
type Outcome = Attempt<Result<bool, Cause>>;

type TryPlace = fn(&Backing, &mut Call, Held, &Needs) -> Outcome;

/// How much of the store a segment may take.
#[derive(Clone, Copy, PartialEq)]
enum Portion {
    /// It leaves room for queues and sets, and half of a small store for other programs.
    Fair,
    Whole,
}

/// Linux refuses a segment that is larger than memory and swap together.
pub fn exceeds_memory(length: u64) -> bool {
    static KNOWN: AtomicU64 = AtomicU64::new(0);
    if length > KNOWN.load(Relaxed) {
        let system = rustix::system::sysinfo();
        KNOWN.store((system.totalram + system.totalswap) * u64::from(system.mem_unit), Relaxed);
    }
    length > KNOWN.load(Relaxed)
}

impl Backing {
    /// Finds a place for the bytes, unless they have one.
    pub fn provide(&self, call: &mut Call, held: Held, needs: &Needs) -> Outcome {
        let places: [TryPlace; 4] = [
            |it, call, held, needs| it.try_store(call, held, needs, Portion::Fair),
            Self::try_kernel,
            Self::try_overflow,
            |it, call, held, needs| it.try_store(call, held, needs, Portion::Whole),
        ];
        let (mut places, mut outcome) = (places.into_iter(), Ok(false));
        while !self.is_placed() {
            // The last attempt, or that of a killed process, may have left something.
            self.release(call, held)?;
            match places.next() {
                Some(try_place) if outcome.is_ok() => outcome = try_place(self, call, held, needs)?,
                _ => return Ok(outcome),
            }
        }
        Ok(Ok(true))
    }

    fn try_store(&self, call: &mut Call, held: Held, needs: &Needs, portion: Portion) -> Outcome {
        let (view, pool, length) = (call.view, Pool::of(call.view), self.length());
        let accounts = pool.accounts.unlocked();
        if accounts.spare_of(length).is_none() && file::may_reach(length).is_err() {
            return Ok(Ok(false));
        }
        // A measurement from this very tick serves again if it left plenty to spare.
        let (wanted, remembered) = (
            accounts.reserved.get().saturating_add(length),
            pool.free.load().saturating_sub(SMALL_STORE),
        );
        let (ceiling, is_allocated) = if wanted <= remembered
            && !needs.is_executable
            && pool.measured.load() == Tick::now()
        {
            (remembered, false)
        } else {
            let space = match view.files().space() {
                Ok(space) if needs.is_executable && !space.is_executable => return Ok(Ok(false)),
                Ok(space) => space,
                Err(errno) => return Ok(Err(Place::STORE.cause(errno))),
            };
            let is_sparse = space.is_memory && space.size > SMALL_STORE;
            (
                self.ceiling(view, needs, portion, space, is_sparse)?,
                !is_sparse && self.is_reserved.get(),
            )
        };
        if !self.take(call, Place::STORE, ceiling, is_allocated)? {
            return Ok(Ok(false));
        }
        Ok(match is_allocated.then(|| self.fill(call, held, Area::MAIN)).transpose()? {
            // The store had the room a moment ago, so this failure may pass.
            Some(Ok(false)) if portion == Portion::Whole => {
                Err(Cause::System("create a segment's file", Errno::NOSPC))
            }
            outcome => outcome.unwrap_or(Ok(true)),
        })
    }

    /// How many bytes of the store may be set aside in all, with this segment among them.
    fn ceiling(
        &self,
        view: View,
        needs: &Needs,
        portion: Portion,
        space: Space,
        is_sparse: bool,
    ) -> Attempt<u64> {
        let (pool, is_fair) = (Pool::of(view), portion == Portion::Fair);
        let headroom = if is_fair { (space.size / 16).min(MOST_HEADROOM) } else { 0 };
        let free = space.free.saturating_sub(headroom);
        if !is_fair && !self.is_reserved.get() {
            return Ok(u64::MAX);
        } else if self.length() > free {
            return Ok(0);
        } else if !is_sparse {
            return Ok(if is_fair && space.is_memory { space.size / 2 } else { u64::MAX });
        }
        pool.free.store(space.free);
        pool.measured.store(Tick::now());
        // What segments have touched is neither free nor still needed. Finding that out takes a
        // system call for each, so it is done only where it matters.
        let lacking =
            (pool.accounts.unlocked().reserved.get() + self.length()).saturating_sub(free);
        if lacking == 0 {
            return Ok(free);
        }
        let used = (needs.reservations_used)(lacking)?;
        // A page that was touched meanwhile must not count as free too.
        let still_free = view.files().space().map_or(0, |it| it.free.saturating_sub(headroom));
        Ok(free.min(still_free) + used)
    }

    fn try_kernel(&self, call: &mut Call, held: Held, needs: &Needs) -> Outcome {
        let Some(owner) = (needs.in_kernel)().filter(|_| kernel::is_open()) else {
            return Ok(Ok(false));
        };
        self.take(call, Place::Kernel, u64::MAX, false)?;
        self.advance(call, held, Stage::Unfit)?;
        let flags = if self.is_reserved.get() { 0 } else { libc::SHM_NORESERVE };
        let id = match kernel::create(call.view, self.number.get(), self.length(), flags, &owner) {
            Ok(id) if !needs.is_locked || kernel::command(id, libc::SHM_LOCK).is_ok() => id,
            _ => return Ok(Ok(false)),
        };
        let _ = call.begin(held).publish([
            self.kernel_id.change(|_| id as u32),
            self.ipc_space.change(|_| own_ipc_space() as u32),
            self.stage.change(|_| Stage::Blank),
        ])?;
        Ok(Ok(true))
    }

    fn try_overflow(&self, call: &mut Call, held: Held, needs: &Needs) -> Outcome {
        if needs.is_locked || file::may_reach(self.length()).is_err() {
            return Ok(Ok(false));
        }
        let demand = Demand { bytes: self.length(), is_executable: needs.is_executable };
        let area = match call.view.files().overflow(demand) {
            Ok(Some(area)) => area,
            none => return Ok(none.map(|_| false)),
        };
        self.take(call, Place::File(area), u64::MAX, self.is_reserved.get())?;
        self.fill(call, held, area)
    }

    /// Records the place, unless the store's reservations would then pass `ceiling`.
    fn take(
        &self,
        call: &mut Call,
        place: Place,
        ceiling: u64,
        is_allocated: bool,
    ) -> Attempt<bool> {
        let (accounts, length) = (Pool::of(call.view).accounts.lock(call)?, self.length());
        if accounts.reserved.get().saturating_add(length) > ceiling {
            return Ok(false);
        }
        let fitting = accounts.spare_of(length).map(|it| (it, Stage::Spare));
        let spare = fitting.or_else(|| Some((accounts.surplus_spare()?, Stage::Unfit)));
        let tx = call.begin(accounts.held());
        let number = match spare.filter(|_| place == Place::STORE) {
            Some((spare, stage)) => {
                let number = spare.number.get();
                tx.set(&spare.number, 0)?;
                tx.set(&self.stage, stage).map(|()| number)?
            }
            // Its key must differ from those of earlier namespaces, whose files had the same inode.
            None if place == Place::Kernel => time::now(),
            None => {
                tx.set(&accounts.last_number, accounts.last_number.get() + 1)?;
                accounts.last_number.get()
            }
        };
        tx.initialise(&self.number, number);
        tx.initialise(&self.is_allocated, is_allocated);
        tx.set(&self.place, place)?;
        tx.set(&accounts.reserved, accounts.reserved.get().wrapping_add(self.reservation()))?;
        tx.commit();
        Ok(true)
    }

    fn fill(&self, call: &mut Call, held: Held, area: Area) -> Outcome {
        Ok(match self.make_file(call, held, area)? {
            Ok(_) => Ok(self.advance(call, held, Stage::Blank).map(|()| true)?),
            Err(Errno::NOSPC | Errno::DQUOT | Errno::FBIG) => Ok(false),
            Err(errno) => Err(self.place().cause(errno)),
        })
    }
}
