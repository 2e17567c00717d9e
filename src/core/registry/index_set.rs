//! The set of used indexes: a bitmap with three levels of summaries above it, so that the next
//! used, the next free and the highest index are found without walking gaps.

use super::Index;
use crate::Attempt;
use crate::Failure::Damaged;
use crate::caller::Call;
use crate::journal::Field;
use crate::memory::{View, shared};
use crate::transaction::{Paged, Transaction};

const LEVELS: u32 = 4;
/// Each level has 64 times fewer bits than the one below.
const SHIFT: u32 = 6;

shared! {
    /// Bit n describes the n-th of 64 indexes or, further up, of 64 summaries.
    pub struct Summary {
        any_used: Field<u64>,
        all_used: Field<u64>,
    }
}

shared! {
    pub struct IndexSet {
        pub summaries: Paged<Summary>,
    }
}

/// Which summary holds bit `bit` of `level`.
fn place(level: u32, bit: u32) -> u32 {
    (level << (SHIFT * (LEVELS - 1))) + (bit >> SHIFT)
}

impl IndexSet {
    #[inline]
    fn read(&self, view: View, level: u32, bit: u32) -> Attempt<(u64, u64)> {
        let summary = self.summaries.get(view, place(level, bit))?;
        Ok(summary.map_or((0, 0), |summary| (summary.any_used.get(), summary.all_used.get())))
    }

    /// The first index from `from` on, climbing past summaries in which `wanted` finds nothing.
    #[inline]
    fn next(
        &self,
        view: View,
        from: Index,
        wanted: impl Fn((u64, u64)) -> u64,
    ) -> Attempt<Option<Index>> {
        let (mut level, mut bit) = (0, from.0);
        while level < LEVELS && bit >> (SHIFT * (LEVELS - level)) == 0 {
            let candidates = wanted(self.read(view, level, bit)?) & (u64::MAX << (bit % 64));
            let found = (bit & !63) + candidates.trailing_zeros();
            (level, bit) = match (candidates, level) {
                (0, _) => (level + 1, (bit >> SHIFT) + 1),
                (_, 0) => return Ok(Some(Index(found))),
                _ => (level - 1, found << SHIFT),
            };
        }
        Ok(None)
    }

    pub fn next_used(&self, view: View, from: Index) -> Attempt<Option<Index>> {
        self.next(view, from, |(any_used, _)| any_used)
    }

    pub fn next_free(&self, view: View, from: Index) -> Attempt<Option<Index>> {
        self.next(view, from, |(_, all_used)| !all_used)
    }

    pub fn highest(&self, view: View) -> Attempt<Option<Index>> {
        let mut bit = 0;
        for level in (0..LEVELS).rev() {
            let Some(top) = self.read(view, level, bit << SHIFT)?.0.checked_ilog2() else {
                return Ok(None);
            };
            bit = (bit << SHIFT) + top;
        }
        Ok(Some(Index(bit)))
    }

    /// Makes sure that [`IndexSet::mark`] will not allocate.
    pub fn provide(&self, call: &mut Call, index: Index) -> Attempt<()> {
        if self.summaries.get(call.view, place(0, index.0))?.is_none() {
            for level in (0..LEVELS).rev() {
                self.summaries.provide(call, place(level, index.0 >> (SHIFT * level)))?;
            }
        }
        Ok(())
    }

    pub fn mark(&self, tx: &Transaction, index: Index, is_used: bool) -> Attempt<()> {
        let (mut any, mut all) = (is_used, is_used);
        for level in 0..LEVELS {
            let bit = index.0 >> (SHIFT * level);
            let summary = self.summaries.get(tx.view(), place(level, bit))?.ok_or(Damaged)?;
            let with =
                |bits: u64, value: bool| bits & !(1 << (bit % 64)) | u64::from(value) << (bit % 64);
            let (any_used, all_used) = (summary.any_used.get(), summary.all_used.get());
            tx.set(&summary.any_used, with(any_used, any))?;
            tx.set(&summary.all_used, with(all_used, all))?;
            (any, all) = (summary.any_used.get() != 0, summary.all_used.get() == u64::MAX);
            if (any, all) == (any_used != 0, all_used == u64::MAX) {
                break;
            }
        }
        Ok(())
    }

    /// Whether every summary agrees with the levels next to it.
    pub fn is_sound(&self, view: View) -> Attempt<bool> {
        let level_start = SHIFT * (LEVELS - 1);
        for place in self.summaries.indexes(view)? {
            let (level, first) = (place >> level_start, (place % (1 << level_start)) << SHIFT);
            let (any, all) = self.read(view, level, first)?;
            let mut is_sound = if level == 0 { any == all } else { all & !any == 0 };
            if level + 1 < LEVELS {
                let bit = first >> SHIFT;
                let (any_above, all_above) = self.read(view, level + 1, bit)?;
                let claims = [any_above, all_above].map(|bits| bits >> (bit % 64) & 1 == 1);
                is_sound &= claims == [any != 0, all == u64::MAX];
            }
            // A summary that has no page is not visited, so what its parent claims is checked here.
            for bit in (0..64).filter(|bit| level > 0 && any >> bit & 1 == 1) {
                is_sound &= self.read(view, level - 1, (first + bit).wrapping_shl(SHIFT))?.0 != 0;
            }
            if !is_sound {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
