//! A sparse array of up to 2^24 elements, read without a lock in constant time.
//!
//! Pages appear on demand and are never freed or moved. So a reference to an element stays valid,
//! and stays an element of this type, whatever is removed meanwhile.

use crate::namespace::{Caller, Link, Shared, View, shared};
use crate::{DAMAGED, Result};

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
    pub fn get<'n>(&self, view: &View<'n>, index: u32) -> Result<Option<&'n T>> {
        let index = index as usize;
        let Some(link) = self.directories.get(index / PAGE / FAN) else { return Ok(None) };
        let Some(directory) = view.follow(link)? else { return Ok(None) };
        Ok(view.follow(&directory[index / PAGE % FAN])?.map(|page| &page[index % PAGE]))
    }

    /// The element, with its page added if need be. That commits, so it comes before any change.
    #[inline]
    pub fn provide<'n>(&self, caller: &Caller<'n>, index: u32) -> Result<&'n T> {
        let index = index as usize;
        let directory = provide(caller, self.directories.get(index / PAGE / FAN).ok_or(DAMAGED)?)?;
        Ok(&provide(caller, &directory[index / PAGE % FAN])?[index % PAGE])
    }

    /// The index of every element that has a page.
    pub fn indexes(&self, view: &View) -> Result<impl Iterator<Item = u32> + use<T>> {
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
    pub fn blocks(&self, view: &View, mut visit: impl FnMut(u32, usize)) -> Result<()> {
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
pub(crate) fn provide<'n, T: Shared>(caller: &Caller<'n>, link: &Link<T>) -> Result<&'n T> {
    if let Some(existing) = caller.follow(link)? {
        return Ok(existing);
    }
    let fresh = caller.allocate(0)?;
    link.publish(caller, caller.link(fresh));
    Ok(fresh)
}
