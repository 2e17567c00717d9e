//! Singly linked lists in the namespace.

use crate::namespace::{Caller, Link, Shared, View};
use crate::{DAMAGED, Result};

/// The nodes of a list. A cycle, which only damage can make, ends the walk with an error.
pub struct Walk<'v, 'n, T> {
    view: &'v View<'n>,
    link: Option<crate::namespace::Offset<T>>,
    next: fn(&T) -> &Link<T>,
    steps: u32,
}

impl<'n> View<'n> {
    /// Each node's link is read before the node is yielded, so the caller may unlink and free it.
    #[inline(always)]
    pub fn walk<T: Shared>(&self, first: &Link<T>, next: fn(&T) -> &Link<T>) -> Walk<'_, 'n, T> {
        Walk { view: self, link: first.get(), next, steps: 0 }
    }
}

impl<'n, T: Shared + 'n> Iterator for Walk<'_, 'n, T> {
    type Item = Result<&'n T>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let offset = self.link.take()?;
        self.steps += 1;
        if self.steps > 64 && self.steps > self.view.longest_walk() {
            return Some(Err(DAMAGED));
        }
        Some(self.view.get(offset).inspect(|node| self.link = (self.next)(node).get()))
    }
}

impl Caller<'_> {
    pub fn push<T: Shared>(&self, first: &Link<T>, next: fn(&T) -> &Link<T>, node: &T) {
        next(node).set(self, first.get());
        first.set(self, self.link(node));
    }

    pub fn unlink<T: Shared>(
        &self,
        first: &Link<T>,
        next: fn(&T) -> &Link<T>,
        node: &T,
    ) -> Result<()> {
        let (target, mut link) = (self.link(node), first);
        for other in self.walk(first, next) {
            if link.get() == target {
                link.set(self, next(node).get());
                return Ok(());
            }
            link = next(other?);
        }
        Err(DAMAGED)
    }

    /// Frees every node of a list, each in a transaction of its own.
    pub fn free_list<T: Shared>(&self, first: &Link<T>, next: fn(&T) -> &Link<T>) -> Result<()> {
        for node in self.walk(first, next) {
            let node = node?;
            first.set(self, next(node).get());
            self.free(self.link(node))?;
            self.commit();
        }
        Ok(())
    }
}
