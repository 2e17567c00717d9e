//! One `sembuf`, and the values at which it can proceed.

use crate::Attempt;
use crate::memory::{View, Word, word};
use crate::wait::Waiter;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

pub const SEMVMX: i32 = 32767;

/// The values from `low` to `high`. All zeroes stands for every value that a semaphore can have.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Interval {
    low: i32,
    high: i32,
}

word!(Interval as AtomicU32, |it| (it.low | (SEMVMX - it.high) << 16) as u64, |bits| Interval {
    low: (bits as u16).into(),
    high: SEMVMX - i32::from((bits >> 16) as u16)
});

impl Interval {
    pub const ALL: Self = Self { low: 0, high: SEMVMX };
    pub const NONE: Self = Self { low: 1, high: 0 };

    #[inline(always)]
    pub fn contains(self, value: i32) -> bool {
        self.low <= value && value <= self.high
    }

    pub fn and(self, other: Self) -> Self {
        let (low, high) = (self.low.max(other.low), self.high.min(other.high));
        if low <= high { Self { low, high } } else { Self::NONE }
    }
}

/// A `sembuf`. It is stored in one word, by a call and by a sleeper's entry alike.
#[derive(Clone, Copy)]
pub struct Operation {
    number: u16,
    change: i16,
    flags: u16,
    /// For a sleeper, this is what the earlier operations of the call add to the same semaphore.
    earlier: i16,
}

word!(
    Operation as AtomicU64,
    |it| [it.number, it.change as u16, it.flags, it.earlier as u16]
        .iter()
        .rfold(0, |bits, &half| bits << 16 | u64::from(half)),
    |bits| Operation {
        number: bits as u16,
        change: (bits >> 16) as i16,
        flags: (bits >> 32) as u16,
        earlier: (bits >> 48) as i16,
    }
);

impl Operation {
    #[inline(always)]
    pub fn new([number, change, flags]: [u16; 3]) -> Self {
        Self { number, change: change as i16, flags, earlier: 0 }
    }

    #[inline(always)]
    pub fn number(self) -> u16 {
        self.number
    }

    #[inline(always)]
    pub fn change(self) -> i32 {
        self.change.into()
    }

    #[inline(always)]
    fn has_flag(self, flag: i32) -> bool {
        i32::from(self.flags) & flag != 0
    }

    #[inline(always)]
    pub fn alters(self) -> bool {
        self.change() != 0
    }

    #[inline(always)]
    pub fn is_undone(self) -> bool {
        self.has_flag(libc::SEM_UNDO) && self.alters()
    }

    #[inline(always)]
    pub fn may_block(self) -> bool {
        !self.has_flag(libc::IPC_NOWAIT) && self.change() <= 0
    }

    /// The value after the operation, or `None` if it has to wait.
    #[inline(always)]
    pub fn applied_to(self, value: i32) -> Option<i32> {
        let (new, most) =
            (value.wrapping_add(self.change()), if self.alters() { i32::MAX } else { 0 });
        (new as u32 <= most as u32).then_some(new)
    }

    /// Records that the call's earlier operations add `sum` to this semaphore. An operation is only
    /// reached if they all proceed, so a sum that does not fit does not matter.
    pub fn after(self, sum: i32) -> Self {
        Self { earlier: sum.clamp(-SEMVMX, SEMVMX) as i16, ..self }
    }

    /// The values, before the whole call, at which this operation neither waits nor fails.
    pub fn proceeds_at(self) -> Interval {
        let earlier = i32::from(self.earlier);
        let (low, high) = match self.change() {
            0 => (0, 0),
            change @ ..0 => (-change, i32::MAX - SEMVMX),
            change => (i32::MIN + SEMVMX, SEMVMX - change),
        };
        Interval { low: low - earlier, high: high - earlier }
    }

    /// The values at which this operation fares as it does at `value`.
    pub fn fares_alike_at(self, value: i32) -> Interval {
        let proceeds = self.proceeds_at();
        Interval::ALL.and(match value {
            _ if value < proceeds.low => Interval { low: 0, high: proceeds.low - 1 },
            _ if value > proceeds.high => Interval { low: proceeds.high + 1, high: SEMVMX },
            _ => proceeds,
        })
    }
}

/// The operations of one call.
#[derive(Clone, Copy)]
pub struct Operations<'a>(pub &'a [AtomicU64]);

impl<'a> Operations<'a> {
    pub fn of(sleeper: &Waiter<'a>, view: View<'a>) -> Attempt<Self> {
        view.after(sleeper.entry, sleeper.words.len() as u32).map(Self)
    }

    #[inline(always)]
    pub fn iter(self) -> impl ExactSizeIterator<Item = Operation> + Clone + 'a {
        self.0.iter().map(|word| Operation::unpack(word.load(Relaxed)))
    }

    pub fn numbers(self) -> impl Iterator<Item = u32> + Clone + 'a {
        self.iter().map(|operation| operation.number().into())
    }

    pub fn alter(self) -> bool {
        self.iter().any(Operation::alters)
    }
}

/// The semaphore and the change of the one operation that a sleeper waits for.
pub fn blocking_operation(sleeper: &Waiter) -> Option<(u16, i32)> {
    let operation =
        Operation::unpack(sleeper.words.get(sleeper.entry.blocking.load() as usize)?.get());
    Some((operation.number(), operation.change()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUES: [i32; 8] = [0, 1, 2, 3, 100, SEMVMX - 3, SEMVMX - 1, SEMVMX];

    fn operations() -> impl Iterator<Item = (Operation, i32)> {
        let changes = [i16::MIN, -3, -1, 0, 1, 3, i16::MAX];
        let with = |change: i16| {
            [-2, 0, 2].map(|sum| (Operation::new([7, change as u16, 0]).after(sum), sum))
        };
        changes.into_iter().flat_map(with)
    }

    #[test]
    fn an_operation_proceeds_exactly_where_applying_it_succeeds() {
        for (operation, earlier) in operations() {
            for value in VALUES.into_iter().filter(|it| Interval::ALL.contains(it + earlier)) {
                let succeeds = operation.applied_to(value + earlier).is_some_and(|it| it <= SEMVMX);
                assert_eq!(operation.proceeds_at().contains(value), succeeds);
            }
        }
    }

    #[test]
    fn an_operation_fares_alike_throughout_its_interval() {
        for (operation, _) in operations() {
            let proceeds = |value| operation.proceeds_at().contains(value);
            for value in VALUES {
                let alike = Interval::unpack(operation.fares_alike_at(value).pack());
                assert!(alike.contains(value));
                let mut others = VALUES.into_iter().filter(|&other| alike.contains(other));
                assert!(others.all(|other| proceeds(other) == proceeds(value)));
            }
        }
    }

    #[test]
    fn zeroed_memory_is_the_interval_of_all_values() {
        assert_eq!(Interval::unpack(0), Interval::ALL);
        assert_eq!(Interval::unpack(Interval::NONE.pack()), Interval::NONE);
    }
}
