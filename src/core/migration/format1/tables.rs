//! The three registries, and where the fields of their objects lie.

use super::record::Record;
use super::{ROOT, State};
use crate::registry::{Id, SavedHeader, SavedIds};
use crate::sys::abi::IpcPerm;
use crate::{Attempt, Failure::Damaged};

mod registry {
    pub const FIRST: usize = 384;
    pub const SIZE: usize = 6400;
    pub const LIVE: usize = 20;
    pub const WEIGHT: usize = 24;
    /// These indexes and IDs are stored plus one, and zero means none.
    pub const DYING: usize = 32;
    pub const LAST_INDEX: usize = 36;
    pub const SEQUENCE: usize = 40;
    pub const REQUESTED: usize = 44;
    /// Links to directories, which hold links to pages, which hold the objects.
    pub const DIRECTORIES: usize = 128;
    pub const LINKS: usize = 512;
    pub const OBJECTS_PER_PAGE: usize = 64;
}

/// What every object starts with.
pub mod header {
    /// Plus one.
    pub const ID: usize = 0;
    pub const KEY: usize = 4;
    pub const UID: usize = 12;
    pub const GID: usize = 16;
    pub const CREATOR_UID: usize = 20;
    pub const CREATOR_GID: usize = 24;
    pub const MODE: usize = 28;
    pub const CHANGED: usize = 32;
}

pub mod queue {
    pub const SIZE: usize = 640;
    pub const LIMIT: usize = 40;
    pub const RING: usize = 48;
    pub const RING_SIZE: usize = 52;
    /// Running totals that wrap: bytes, and then messages.
    pub const SENT: usize = 144;
    pub const RECEIVED: usize = 512;
    /// A time, and then a pid.
    pub const LAST_SEND: usize = 176;
    pub const LAST_RECEIVE: usize = 424;
    pub const START: usize = 400;
    pub const END: usize = 256;
}

pub mod set {
    pub const SIZE: usize = 128;
    pub const OPERATED: usize = 56;
    pub const COUNT: usize = 64;
    pub const ARRAY: usize = 68;
    pub const ADJUSTMENTS: usize = 88;
    /// Where a set of up to `MOST_INLINE` keeps its semaphores.
    pub const INLINE: usize = 92;
    pub const MOST_INLINE: usize = 3;
}

pub mod segment {
    pub const SIZE: usize = 128;
    pub const BYTES: usize = 40;
    pub const SERIAL: usize = 48;
    pub const ATTACHED_AT: usize = 56;
    pub const DETACHED_AT: usize = 64;
    pub const ATTACHMENTS: usize = 72;
    pub const LAST_PID: usize = 76;
    pub const LOCKED_BY: usize = 80;
    pub const IS_HUGE: usize = 84;
    pub const HAS_FILE: usize = 88;
    pub const CREATOR: usize = 96;
}

#[derive(Clone, Copy)]
pub enum Kind {
    Queue,
    Set,
    Segment,
}

impl Kind {
    fn size(self) -> usize {
        match self {
            Self::Queue => queue::SIZE,
            Self::Set => set::SIZE,
            Self::Segment => segment::SIZE,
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

pub fn header(object: Record) -> SavedHeader {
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
        self.fixed.part(ROOT + registry::FIRST + kind as usize * registry::SIZE)
    }

    fn slot(self, kind: Kind, index: usize) -> Attempt<Option<Record<'a>>> {
        use registry::{DIRECTORIES, LINKS, OBJECTS_PER_PAGE};
        let (page, links) = (index / OBJECTS_PER_PAGE, self.registry(kind).part(DIRECTORIES));
        let Some(links) = links.follow(4 * (page / LINKS % LINKS), 4 * LINKS)? else {
            return Ok(None);
        };
        let page = links.follow(4 * (page % LINKS), OBJECTS_PER_PAGE * kind.size())?;
        Ok(page.map(|page| page.part(index % OBJECTS_PER_PAGE * kind.size())))
    }

    /// Fails unless they add up to what the registry has counted.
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
