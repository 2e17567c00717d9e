//! Futexes. A short wait times out, but a long one never does, so a lost wake-up is a deadlock.

use super::atomic::{AtomicU32, Ordering::Relaxed, Ordering::SeqCst, is_modelling};
use super::fault::is_acting;
use super::time::{self, MILLISECOND, Nanoseconds};
use crate::faults::Effect;
use crate::{Errno, Result};
use loom::sync::{Condvar, Mutex, atomic::fence};
use std::cell::RefCell;
use std::rc::Rc;

const LONG: Nanoseconds = 100 * MILLISECOND;

#[derive(Default)]
struct Kernel {
    /// The words that are slept on. Only a thread's own is slept on for long.
    sleepers: Mutex<Vec<*mut u32>>,
    woken: Condvar,
}

thread_local!(static KERNEL: RefCell<Option<Rc<Kernel>>> = const { RefCell::new(None) });

pub fn begin() {
    KERNEL.set(Some(Rc::default()));
}

pub fn end() {
    KERNEL.set(None);
}

/// Linux has a full barrier on the way into a wait and into a wake-up.
fn enter() -> Option<Rc<Kernel>> {
    KERNEL.with_borrow(Clone::clone).inspect(|_| fence(SeqCst))
}

pub fn wait(word: &AtomicU32, expected: u32, limit: Nanoseconds) -> Result<()> {
    if limit < LONG {
        nap(limit);
        return Ok(());
    }
    let kernel = enter().ok_or(Errno::INTR)?;
    let mut sleepers = kernel.sleepers.lock().unwrap();
    if word.load(Relaxed) == expected {
        sleepers.push(word.as_ptr());
        while sleepers.contains(&word.as_ptr()) {
            sleepers = kernel.woken.wait(sleepers).unwrap();
        }
    }
    Ok(())
}

pub fn wake_one(word: &AtomicU32) -> bool {
    let Some(kernel) = enter().filter(|_| !is_acting(Effect::Silent)) else { return false };
    let mut sleepers = kernel.sleepers.lock().unwrap();
    let place = sleepers.iter().position(|&it| it == word.as_ptr());
    place.map(|place| (sleepers.remove(place), kernel.woken.notify_all())).is_some()
}

pub fn is_awaited(word: &AtomicU32, _: u32) -> bool {
    enter().is_some_and(|kernel| kernel.sleepers.lock().unwrap().contains(&word.as_ptr()))
}

pub fn nap(duration: Nanoseconds) {
    time::pass(duration);
    if is_modelling() {
        loom::thread::yield_now();
    }
}

pub fn can_wait_on_several() -> bool {
    false
}

pub fn wait_on_several<'a, const N: usize>(
    _: impl Iterator<Item = (&'a AtomicU32, u32)>,
    _: Nanoseconds,
) -> Result<()> {
    Err(Errno::NOSYS)
}

pub fn fault_in(_: &AtomicU32) -> Result<()> {
    Ok(())
}
