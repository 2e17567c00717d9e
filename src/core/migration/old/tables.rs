//! The three registries.

use super::State;
use super::offsets::{header, queue, registry, root, segment, set};
use super::record::{Format, Number, Record};
use crate::registry::{Id, SavedHeader, SavedIds};
use crate::sys::abi::IpcPerm;
use crate::{Attempt, Failure::Damaged};

#[derive(Clone, Copy)]
pub enum Kind {
    Queue,
    Set,
    Segment,
}

impl Kind {
    fn size(self, format: Format) -> usize {
        match self {
            Self::Queue => queue::SIZE,
            Self::Set => set::SIZE,
            Self::Segment => segment::SIZE.of(format),
        }
    }

    /// What an object adds to its registry's total: semaphores, or pages.
    fn weight(self, object: Record) -> u64 {
        match self {
            Self::Queue => 0,
            Self::Set => object.u32(set::COUNT).into(),
            Self::Segment => object.u64(segment::BYTES).div_ceil(4096),
        }
    }
}

fn optional_id(stored: u32) -> Attempt<Option<Id>> {
    stored.checked_sub(1).map(|id| id.try_into().map(Id).or(Err(Damaged))).transpose()
}

pub fn saved_header(object: Record) -> SavedHeader {
    SavedHeader {
        id: Id(object.u32(header::ID).wrapping_sub(1) as i32),
        permissions: IpcPerm {
            key: object.u32(header::KEY) as i32,
            uid: object.u32(header::UID),
            gid: object.u32(header::GID),
            cuid: object.u32(header::CREATOR_UID),
            cgid: object.u32(header::CREATOR_GID),
            mode: object.u32(header::MODE),
            ..IpcPerm::default()
        },
        changed: object.u64(header::CHANGED) as i64,
    }
}

/// The objects of one registry, by rising index.
#[derive(Clone)]
pub struct Objects<'a> {
    state: State<'a>,
    kind: Kind,
    index: usize,
}

impl<'a> Objects<'a> {
    fn try_next(&mut self) -> Attempt<Option<Record<'a>>> {
        let size = 1 << self.state.index_bits();
        while self.index < size {
            let index = self.index;
            let slot = self.state.slot(self.kind, index)?;
            self.index += if slot.is_some() { 1 } else { registry::OBJECTS_PER_PAGE };
            match optional_id(slot.map_or(0, |it| it.u32(header::ID)))? {
                Some(Id(id)) if id as usize % size == index => return Ok(slot),
                Some(_) => return Err(Damaged),
                None => {}
            }
        }
        Ok(None)
    }
}

impl<'a> Iterator for Objects<'a> {
    type Item = Record<'a>;

    /// [`State::objects`] has been all the way without an error.
    fn next(&mut self) -> Option<Record<'a>> {
        self.try_next().ok()?
    }
}

impl<'a> State<'a> {
    fn index_bits(self) -> u32 {
        if self.is_extended() { 24 } else { 15 }
    }

    fn registry(self, kind: Kind) -> Record<'a> {
        self.root.part(root::REGISTRIES).element(kind as usize, registry::SIZE)
    }

    fn slot(self, kind: Kind, index: usize) -> Attempt<Option<Record<'a>>> {
        use registry::{DIRECTORIES, LINKS, OBJECTS_PER_PAGE};
        let (page, links) = (index / OBJECTS_PER_PAGE, self.registry(kind).part(DIRECTORIES));
        let Some(links) = links.follow(4 * (page / LINKS % LINKS), 4 * LINKS)? else {
            return Ok(None);
        };
        let size = kind.size(links.format);
        let page = links.follow(4 * (page % LINKS), OBJECTS_PER_PAGE * size)?;
        Ok(page.map(|page| page.element(index % OBJECTS_PER_PAGE, size)))
    }

    /// Fails unless the objects add up to what the registry has counted.
    pub(super) fn objects(self, kind: Kind) -> Attempt<Objects<'a>> {
        let objects = Objects { state: self, kind, index: 0 };
        let (mut trial, mut live, mut weight) = (objects.clone(), 0, 0u64);
        while let Some(object) = trial.try_next()? {
            (live, weight) = (live + 1, weight.wrapping_add(kind.weight(object)));
        }
        let counts = self.registry(kind);
        let is_whole = (live, weight) == (counts.u32(registry::LIVE), counts.u64(registry::WEIGHT));
        if is_whole { Ok(objects) } else { Err(Damaged) }
    }

    /// The slot of an object whose remover was killed before it had cleared up.
    pub(super) fn dying(self, kind: Kind) -> Option<Record<'a>> {
        let index = self.registry(kind).u32(registry::DYING).checked_sub(1)?;
        self.slot(kind, index as usize).ok()?.filter(|slot| slot.u32(header::ID) == 0)
    }

    pub fn ids(self, kind: Kind) -> Attempt<SavedIds> {
        let (counts, bits) = (self.registry(kind), self.index_bits());
        let last = counts.u32(registry::LAST_INDEX).checked_sub(1).map(|index| {
            let id = u64::from(counts.u32(registry::SEQUENCE)) << bits | u64::from(index);
            id.try_into().ok().filter(|_| index >> bits == 0).map(Id).ok_or(Damaged)
        });
        Ok(SavedIds {
            last: last.transpose()?,
            requested: optional_id(counts.u32(registry::REQUESTED))?,
        })
    }
}
