//! Letting tasks wait until some time, with one timer for all of them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use async_channel::{Sender, bounded};
use nix::Result;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

/// The time of an alarm, and a serial number that tells alarms of the same time apart.
type Key = (Instant, u64);

pub struct Alarms {
    timer: TimerFd,
    /// The timer is only ever set earlier, since setting it costs more than a needless wake-up.
    set_for: Cell<Option<Instant>>,
    /// Dropping a sender wakes its task.
    waiting: RefCell<BTreeMap<Key, Sender<()>>>,
    serial: Cell<u64>,
}

/// Takes an alarm back when its task stops waiting for it.
struct Cancellation<'a>(&'a Alarms, Key);

impl Alarms {
    pub fn new() -> Result<Self> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::empty())?;
        Ok(Self { timer, set_for: Cell::new(None), waiting: RefCell::default(), serial: 0.into() })
    }

    pub async fn sleep_until(&self, time: Instant) {
        let (alarm, ringing) = bounded(1);
        let key = (time, self.serial.replace(self.serial.get() + 1));
        self.waiting.borrow_mut().insert(key, alarm);
        let _cancellation = Cancellation(self, key);
        let _ = ringing.recv().await;
    }

    /// Makes the timer expire no later than the first alarm, and no later than `also`.
    pub fn set_timer(&self, also: Option<Instant>) -> Result<()> {
        let first = self.waiting.borrow().first_key_value().map(|(key, _)| key.0);
        let time = first.into_iter().chain(also).min();
        let Some(time) = time.filter(|&time| self.set_for.get().is_none_or(|set| time < set))
        else {
            return Ok(());
        };
        self.set_for.set(Some(time));
        // A delay of zero would turn the timer off.
        let delay = time.duration_since(Instant::now()).max(Duration::from_nanos(1));
        self.timer.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty())
    }

    /// Wakes the tasks whose time has come. Call it when the timer has expired.
    pub fn ring(&self) {
        self.set_for.set(None);
        let mut waiting = self.waiting.borrow_mut();
        *waiting = waiting.split_off(&(Instant::now(), 0));
    }
}

impl AsFd for Alarms {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}

impl Drop for Cancellation<'_> {
    fn drop(&mut self) {
        self.0.waiting.borrow_mut().remove(&self.1);
    }
}
