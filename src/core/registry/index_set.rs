//! The set of used indexes: a bitmap with three levels of summaries above it, so that the next
//! used, the next free and the highest index are found without walking gaps.

use super::Index;
use crate::Result;
use crate::namespace::{Caller, Field, Paged, View, shared};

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
    fn read(&self, view: &View, level: u32, bit: u32) -> Result<(u64, u64)> {
        let summary = self.summaries.get(view, place(level, bit))?;
        Ok(summary.map_or((0, 0), |summary| (summary.any_used.get(), summary.all_used.get())))
    }

    /// The first index from `from` on, climbing past summaries in which `wanted` finds nothing.
    #[inline]
    fn next(
        &self,
        view: &View,
        from: Index,
        wanted: impl Fn((u64, u64)) -> u64,
    ) -> Result<Option<Index>> {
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

    pub fn next_used(&self, view: &View, from: Index) -> Result<Option<Index>> {
        self.next(view, from, |(any_used, _)| any_used)
    }

    pub fn next_free(&self, view: &View, from: Index) -> Result<Option<Index>> {
        self.next(view, from, |(_, all_used)| !all_used)
    }

    pub fn highest(&self, view: &View) -> Result<Option<Index>> {
        let mut bit = 0;
        for level in (0..LEVELS).rev() {
            let Some(top) = self.read(view, level, bit << SHIFT)?.0.checked_ilog2() else {
                return Ok(None);
            };
            bit = (bit << SHIFT) + top;
        }
        Ok(Some(Index(bit)))
    }

    /// Makes sure that [`IndexSet::mark`] will not allocate. Commits.
    pub fn provide(&self, caller: &Caller, index: Index) -> Result<()> {
        if self.summaries.get(caller, place(0, index.0))?.is_none() {
            for level in (0..LEVELS).rev() {
                self.summaries.provide(caller, place(level, index.0 >> (SHIFT * level)))?;
            }
        }
        Ok(())
    }

    pub fn mark(&self, caller: &Caller, index: Index, is_used: bool) -> Result<()> {
        let (mut any, mut all) = (is_used, is_used);
        for level in 0..LEVELS {
            let bit = index.0 >> (SHIFT * level);
            let summary = self.summaries.get(caller, place(level, bit))?.ok_or(crate::DAMAGED)?;
            let with =
                |bits: u64, value: bool| bits & !(1 << (bit % 64)) | u64::from(value) << (bit % 64);
            let (any_used, all_used) = (summary.any_used.get(), summary.all_used.get());
            summary.any_used.set(caller, with(any_used, any));
            summary.all_used.set(caller, with(all_used, all));
            (any, all) = (summary.any_used.get() != 0, summary.all_used.get() == u64::MAX);
            if (any, all) == (any_used != 0, all_used == u64::MAX) {
                break;
            }
        }
        Ok(())
    }

    /// Whether every summary agrees with the level below it.
    pub fn is_sound(&self, view: &View) -> Result<bool> {
        for level in 1..LEVELS {
            for bit in 0..1 << (SHIFT * (LEVELS - level)) {
                let (any, all) = self.read(view, level, bit)?;
                let (any_below, all_below) = self.read(view, level - 1, bit << SHIFT)?;
                let claims = (any >> (bit % 64) & 1 == 1, all >> (bit % 64) & 1 == 1);
                if claims != (any_below != 0, all_below == u64::MAX)
                    || (level == 1 && any_below != all_below)
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
