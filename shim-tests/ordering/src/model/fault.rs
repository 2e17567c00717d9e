//! Planting one of the faults. `build.rs` makes each of their functions begin with [`enter`].

use super::atomic::{Ordering, is_modelling};
use crate::faults::{Effect, FAULTS};
use std::cell::Cell;

thread_local!(pub static PLANTED: Cell<Option<usize>> = const { Cell::new(None) });
loom::thread_local!(static IS_INSIDE: Cell<bool> = Cell::new(false));

pub struct Inside;

pub fn enter(fault: usize) -> Option<Inside> {
    (is_modelling() && PLANTED.get() == Some(fault)).then(|| {
        IS_INSIDE.with(|flag| flag.set(true));
        Inside
    })
}

impl Drop for Inside {
    fn drop(&mut self) {
        IS_INSIDE.with(Cell::take);
    }
}

pub fn is_acting(effect: Effect) -> bool {
    PLANTED.get().is_some_and(|it| FAULTS[it].effect == effect) && IS_INSIDE.with(Cell::get)
}

pub fn weakened(order: Ordering) -> Ordering {
    if is_acting(Effect::Relaxed) { Ordering::Relaxed } else { order }
}
