//! Reading singly linked lists.

use super::Link;
use crate::memory::{GRANULE, Offset, Shared, View};
use crate::{Attempt, Failure::Damaged};

/// Picks the link through which a node is on one list.
pub type Next<T> = fn(&T) -> &Link<T>;

/// The nodes of a list. A cycle, which only damage can make, ends the walk with an error.
pub struct Walk<'n, T> {
    view: View<'n>,
    link: Option<Offset<T>>,
    next: Next<T>,
    steps: usize,
}

impl<'n> View<'n> {
    /// Each node's link is read before the node is yielded, so the caller may unlink and free it.
    #[inline(always)]
    pub fn walk<T: Shared>(self, first: &Link<T>, next: Next<T>) -> Walk<'n, T> {
        Walk { view: self, link: first.get(), next, steps: 0 }
    }
}

impl<'n, T: Shared + 'n> Iterator for Walk<'n, T> {
    type Item = Attempt<&'n T>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let offset = self.link.take()?;
        self.steps += 1;
        if self.steps.is_multiple_of(1024) && self.steps > self.view.extent() / GRANULE {
            return Some(Err(Damaged));
        }
        Some(self.view.get(offset).inspect(|node| self.link = (self.next)(node).get()))
    }
}
