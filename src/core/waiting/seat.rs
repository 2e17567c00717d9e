//! The seat: the word through which a sleeping thread is given its result.
//!
//! A waker and the sleeper race with one compare-and-swap each, from `Waiting`. If the waker wins,
//! that store commits its transaction. If the sleeper wins, because of a signal or a time-out, the
//! waker rolls back. The sleeper needs no lock either way, so a stopped process cannot detain it.

use crate::members::thread::Thread;
use crate::namespace::{Caller, Field, Offset, View, shared, word};
use crate::sys::time;
use crate::sys::user::Bytes;
use crate::transaction::journal::RECEIPT;
use crate::{DAMAGED, Errno, Result};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

shared! {
    /// A message on its way to one sleeper. Its bytes follow.
    pub struct Parcel {
        pub kind: Field<i64>,
        pub size: Field<u32>,
    }
}

impl Parcel {
    pub fn bytes<'n>(&self, view: &View<'n>) -> Result<&'n Bytes> {
        view.after(self, self.size.get())
    }
}

/// What a sleeper is woken with.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    /// The waker has performed the sleeper's operation.
    Done,
    /// The sleeper should try again itself.
    Retry,
    Failed(Errno),
    /// The parcel belongs to the seat from now on.
    Delivered(Offset<Parcel>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Empty,
    /// The number tells this wait from the seat's earlier ones, which may still be listed.
    Waiting {
        wait_number: u32,
    },
    Served {
        waker: u32,
        outcome: Outcome,
    },
}

// Two bits of kind, 31 for the waker's offset, and 31 for the wait number, errno or parcel.
word!(State as AtomicU64, |state| state.encode(), |bits| State::decode(bits));

impl State {
    const RETRY: u32 = 4096;

    fn encode(self) -> u64 {
        let (kind, waker, value) = match self {
            Self::Empty => (0, 0, 0),
            Self::Waiting { wait_number } => (1, 0, wait_number),
            Self::Served { waker, outcome } => match outcome {
                Outcome::Done => (2, waker, 0),
                Outcome::Retry => (2, waker, Self::RETRY),
                Outcome::Failed(errno) => (2, waker, errno.raw_os_error() as u32),
                Outcome::Delivered(parcel) => (3, waker, parcel.granules()),
            },
        };
        kind | u64::from(waker) << 2 | u64::from(value) << 33
    }

    fn decode(bits: u64) -> Self {
        let (waker, value) = ((bits >> 2) as u32 & (u32::MAX >> 1), (bits >> 33) as u32);
        let outcome = match (bits & 3, value) {
            (0, _) => return Self::Empty,
            (1, wait_number) => return Self::Waiting { wait_number },
            (2, 0) => Outcome::Done,
            (2, Self::RETRY..) => Outcome::Retry,
            (2, errno) => Outcome::Failed(Errno::from_raw_os_error(errno as i32)),
            (_, parcel) => Offset::new(parcel).map_or(Outcome::Retry, Outcome::Delivered),
        };
        Self::Served { waker, outcome }
    }
}

shared! {
    pub struct WaitSlot {
        state: Field<State>,
        last_wait_number: Field<u32>,
        /// The futex. It changes after anything that the sleeper should look at.
        pub(crate) bell: AtomicU32,
        /// Whether the sleeper should poll often, because a death could let it proceed.
        pub(crate) is_vigilant: Field<bool>,
    }
}

pub fn ring(bell: &AtomicU32) {
    bell.fetch_add(1, SeqCst);
    time::wake_one(bell);
}

impl WaitSlot {
    pub(crate) fn is_waiting(&self, wait_number: u32) -> bool {
        self.state.get() == State::Waiting { wait_number }
    }

    pub(crate) fn is_served(&self) -> bool {
        !matches!(self.state.get(), State::Waiting { .. })
    }

    pub(crate) fn waker(&self) -> Option<Offset<Thread>> {
        let State::Served { waker, .. } = self.state.get() else { return None };
        Offset::new(waker)
    }

    pub fn parcel(&self) -> Option<Offset<Parcel>> {
        let State::Served { outcome: Outcome::Delivered(parcel), .. } = self.state.get() else {
            return None;
        };
        Some(parcel)
    }

    /// Begins a wait. The seat must hold no parcel.
    pub(crate) fn sit(&self) -> u32 {
        let wait_number = self.last_wait_number.get().wrapping_add(1) & (u32::MAX >> 1);
        self.last_wait_number.put(wait_number);
        self.is_vigilant.put(false);
        self.state.put(State::Waiting { wait_number });
        wait_number
    }

    /// Ends any wait of `thread`, whose seat this is. Returns the outcome if a waker came first.
    pub(crate) fn withdraw(&self, view: &View, thread: &Thread) -> Result<Option<Outcome>> {
        if let waiting @ State::Waiting { .. } = self.state.get() {
            self.state.compare_and_put(waiting, State::Empty);
        }
        let State::Served { waker, outcome } = self.state.get() else { return Ok(None) };
        let waker: &Thread = view.get(Offset::new(waker).ok_or(DAMAGED)?)?;
        waker.journal.offer.compare_and_put(view.link(thread).map_or(0, Offset::granules), RECEIPT);
        Ok(Some(outcome))
    }

    /// Frees the parcel of a wait that is over.
    pub fn clear(&self, caller: &Caller) -> Result<()> {
        if let parcel @ Some(_) = self.parcel() {
            caller.free(parcel)?;
            self.state.publish(caller, State::Empty);
        }
        Ok(())
    }
}

impl<'n> Caller<'n> {
    /// Gives `outcome` to the wait `wait_number` of `sleeper` and commits, or rolls back and returns
    /// false if that wait is over. The bell rings when the caller has let go of its locks; if the
    /// caller dies before that, the sleeper finds the outcome at its next poll.
    pub(crate) fn serve(&self, sleeper: &'n Thread, wait_number: u32, outcome: Outcome) -> bool {
        let offset = |thread| self.link(thread).map_or(0, Offset::granules);
        let offer = &self.thread.journal.offer;
        offer.put(offset(sleeper));
        let served = State::Served { waker: offset(self.thread), outcome };
        let is_accepted =
            sleeper.wait.state.compare_and_put(State::Waiting { wait_number }, served);
        if is_accepted {
            self.commit();
        }
        offer.put(0);
        if is_accepted {
            self.ring_later(&sleeper.wait.bell);
        } else {
            self.roll_back();
        }
        is_accepted
    }
}
