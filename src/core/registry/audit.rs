//! Checking invariants. Everything is locked, or private to this process, while an audit runs.

use super::{Id, Index, Key, Numbering, Object, Registry};
use crate::Attempt;
use crate::journal::Link;
use crate::memory::{Shared, View};

/// The findings so far, and the heap blocks that have been accounted for.
#[derive(Default)]
pub struct Audit {
    pub problems: Vec<String>,
    /// The start of each block in granules, and the bytes that its owner needs.
    pub blocks: Vec<(u32, usize)>,
}

impl Audit {
    pub fn expect(&mut self, holds: bool, problem: impl FnOnce() -> String) {
        if !holds {
            self.problems.push(problem());
        }
    }

    pub fn owns(&mut self, start: u32, size: usize) {
        self.blocks.push((start, size));
    }

    pub fn owns_array<T: Shared>(&mut self, link: &Link<T>, count: u32) {
        if let Some(offset) = link.get() {
            self.owns(offset.granules(), count as usize * size_of::<T>());
        }
    }

    pub fn owns_node<T: Shared>(&mut self, view: View, node: &T) {
        self.owns(view.link(node).map_or(0, |offset| offset.granules()), size_of::<T>());
    }

    /// Runs one part, and notes it if damage makes it stop short.
    pub fn part(
        &mut self,
        name: impl FnOnce() -> String,
        part: impl FnOnce(&mut Self) -> Attempt<()>,
    ) {
        if let Err(failure) = part(self) {
            self.problems.push(format!("{} cannot be read ({failure:?})", name()));
        }
    }
}

impl<T: Object> Registry<T> {
    /// Checks the table, the index set and the key hash, and has `each` check every object. That
    /// includes a dying one, which has no ID.
    pub fn audit(
        &self,
        view: View,
        audit: &mut Audit,
        kind: &str,
        mut each: impl FnMut(&mut Audit, &T, &dyn Fn() -> String) -> Attempt<()>,
    ) -> Attempt<()> {
        self.slots.blocks(view, |start, size| audit.owns(start, size))?;
        self.used.summaries.blocks(view, |start, size| audit.owns(start, size))?;
        self.keys.buckets.blocks(view, |start, size| audit.owns(start, size))?;
        audit.expect(self.used.is_sound(view)?, || format!("the {kind} index summaries are wrong"));

        let (counts, numbering) = (self.counts.unlocked(), Numbering::of(view));
        let (mut live, mut keyed, mut weight) = (0, 0, 0u64);
        for index in self.slots.indexes(view)?.map(Index) {
            let Some(object) = self.slots.get(view, index.0)? else { continue };
            let header = object.header();
            let is_marked = self.used.next_used(view, index)? == Some(index);
            let name = || {
                header.id.get().map_or_else(
                    || format!("the vacant {kind} slot {}", index.0),
                    |Id(id)| format!("{kind} {id}"),
                )
            };
            audit.expect(is_marked == header.id.get().is_some(), || {
                format!("{} is marked wrongly", name())
            });
            if let Some(id) = header.id.get() {
                audit.expect(id.0 >= 0 && numbering.index(id) == index, || {
                    format!("{} is in the wrong slot", name())
                });
                (live, weight) = (live + 1, weight.wrapping_add(object.weight()));
                if header.key.get() != Key::PRIVATE {
                    let found = self.keys.find(view, header.key.get())?;
                    let is_found = found.is_some_and(|found| found.id.get() == Some(id));
                    audit.expect(is_found, || format!("{} is not found by its key", name()));
                    keyed += 1;
                }
            }
            // What a vacant slot still owned would show as a leak.
            if header.id.get().is_some() || counts.dying.get() == Some(index) {
                audit.part(name, |audit| each(audit, object, &name));
            }
        }
        let recorded = (counts.live.get(), counts.weight.get());
        audit.expect(recorded == (live, weight), || {
            format!("the {kind} count and total are {recorded:?}, not {:?}", (live, weight))
        });
        let is_hashed =
            self.keys.count.get() == keyed && self.keys.recount(view)? == keyed as usize;
        audit.expect(is_hashed, || {
            format!("the {kind} key hash does not hold exactly {keyed} keys")
        });
        Ok(())
    }
}
