//! A sparse array of up to 2^24 elements, read without a lock in constant time.
//!
//! Pages appear on demand and are never freed or moved. So a reference to an element stays valid,
//! and stays an element of this type, whatever is removed meanwhile. Adding one takes no lock but
//! the heap's.

use crate::caller::Call;
use crate::journal::Link;
use crate::memory::{Shared, View, shared};
use crate::{Attempt, Failure::Damaged};

const PAGE: usize = 64;
const FAN: usize = 512;

type Directory<T> = [Link<[T; PAGE]>; FAN];

shared! {
    pub struct Paged<T> {
        directories: [Link<Directory<T>>; FAN],
    }
}

impl<T: Shared> Paged<T> {
    #[inline(always)]
    pub fn get<'n>(&self, view: View<'n>, index: u32) -> Attempt<Option<&'n T>> {
        let index = index as usize;
        let Some(link) = self.directories.get(index / PAGE / FAN) else { return Ok(None) };
        let Some(directory) = view.follow(link)? else { return Ok(None) };
        Ok(view.follow(&directory[index / PAGE % FAN])?.map(|page| &page[index % PAGE]))
    }

    /// The element, with its page added if need be.
    #[inline]
    pub fn provide<'n>(&self, call: &mut Call<'n>, index: u32) -> Attempt<&'n T> {
        let index = index as usize;
        let directory = provide(call, self.directories.get(index / PAGE / FAN).ok_or(Damaged)?)?;
        Ok(&provide(call, &directory[index / PAGE % FAN])?[index % PAGE])
    }

    /// The index of every element that has a page.
    pub fn indexes(&self, view: View) -> Attempt<impl Iterator<Item = u32> + use<T>> {
        let mut pages = Vec::new();
        for (outer, link) in self.directories.iter().enumerate() {
            let links = view.follow(link)?.into_iter().flatten().enumerate();
            pages.extend(
                links
                    .filter(|(_, page)| page.get().is_some())
                    .map(|(inner, _)| outer * FAN + inner),
            );
        }
        Ok(pages
            .into_iter()
            .flat_map(|page| page * PAGE..(page + 1) * PAGE)
            .map(|index| index as u32))
    }

    /// Reports the start and size of every block that the array owns.
    pub fn blocks(&self, view: View, mut visit: impl FnMut(u32, usize)) -> Attempt<()> {
        for directory in self.directories.iter().filter_map(Link::get) {
            visit(directory.granules(), size_of::<Directory<T>>());
            for page in view.get(directory)?.iter().filter_map(Link::get) {
                visit(page.granules(), size_of::<[T; PAGE]>());
            }
        }
        Ok(())
    }
}

/// What `link` points to, created empty if it is null.
#[inline]
pub fn provide<'n, T: Shared>(call: &mut Call<'n>, link: &Link<T>) -> Attempt<&'n T> {
    if let Some(existing) = call.view.follow(link)? {
        return Ok(existing);
    }
    let mut tx = call.begin_in_heap()?;
    if let Some(added_meanwhile) = tx.view().follow(link)? {
        return Ok(added_meanwhile);
    }
    let fresh = tx.allocate()?;
    let offset = tx.view().link(fresh);
    tx.publish([link.change(|_| offset)]).map(|_| fresh)
}
