//! One `sembuf`, and what it does to a value.

use crate::journal::Field;
use crate::memory::{Word, word};
use crate::registry::Access;
use crate::sys::abi::Sembuf;
use crate::waiting::Waiter;
use crate::{Errno, Result};

word!(
    Sembuf as AtomicU64,
    |it| u64::from(it.num) | u64::from(it.op as u16) << 16 | u64::from(it.flags as u16) << 32,
    |bits| Sembuf { num: bits as u16, op: (bits >> 16) as i16, flags: (bits >> 32) as i16 }
);

/// How much a call asks for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    Lone,
    /// Several operations on one semaphore.
    Array,
    /// Operations on several semaphores.
    Spanning,
}

word!(Width as AtomicU32, |width| width as u64, |bits| match bits {
    0 => Width::Lone,
    1 => Width::Array,
    _ => Width::Spanning,
});

/// The operations of one call.
pub trait Operations: ExactSizeIterator<Item = Sembuf> + Clone {
    fn width(&self) -> Width {
        let mut numbers = self.clone().map(|operation| operation.num);
        match numbers.next() {
            _ if self.len() == 1 => Width::Lone,
            Some(first) if numbers.all(|number| number == first) => Width::Array,
            _ => Width::Spanning,
        }
    }
}

impl<T: ExactSizeIterator<Item = Sembuf> + Clone> Operations for T {}

pub fn operations_of<'n>(sleeper: &Waiter<'n>) -> impl Operations + use<'n> {
    sleeper.words.iter().map(Field::get).map(Sembuf::unpack)
}

/// The one operation that stopped the sleeper.
pub fn obstacle_of(sleeper: &Waiter) -> Option<Sembuf> {
    operations_of(sleeper).nth(sleeper.entry.obstacle.load() as usize)
}

impl Sembuf {
    #[inline(always)]
    pub(super) fn alters(self) -> bool {
        self.op != 0
    }

    #[inline(always)]
    pub(super) fn is_undone(self) -> bool {
        i32::from(self.flags) & libc::SEM_UNDO != 0 && self.alters()
    }

    #[inline(always)]
    pub(super) fn access(self) -> Access {
        if self.alters() { Access::WRITE } else { Access::READ }
    }

    /// The value after the operation, or `None` if it has to wait.
    #[inline(always)]
    pub(super) fn applied_to(self, value: i32) -> Option<i32> {
        Some(value.wrapping_add(self.op.into()))
            .filter(|&new| if self.alters() { new >= 0 } else { new == 0 })
    }

    /// The adjustment after the operation.
    #[inline(always)]
    pub(super) fn undone_with(self, amount: i32) -> Result<i32> {
        i16::try_from(amount.wrapping_sub(self.op.into())).map(i32::from).or(Err(Errno::RANGE))
    }

    #[inline(always)]
    pub(super) fn may_block(self) -> bool {
        i32::from(self.flags) & libc::IPC_NOWAIT == 0 && self.op <= 0
    }
}
