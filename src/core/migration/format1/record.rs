//! Structures in the copied file, and the links between them.

use crate::{Attempt, Failure::Damaged};
use core::cell::Cell;

/// The unit of links.
pub const GRANULE: usize = 128;

/// A structure that is known to lie inside the file. Its fields are named by their offsets.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    file: &'a [Cell<u8>],
    start: usize,
}

impl<'a> Record<'a> {
    pub fn whole(file: &'a [Cell<u8>]) -> Self {
        Self { file, start: 0 }
    }

    /// The structure of `size` bytes that starts at this position in the file.
    pub fn at(self, start: usize, size: usize) -> Attempt<Self> {
        self.file.get(start..start.saturating_add(size)).ok_or(Damaged)?;
        Ok(Self { start, ..self })
    }

    pub fn file_length(self) -> usize {
        self.file.len()
    }

    /// A structure inside this one.
    pub fn part(self, offset: usize) -> Self {
        Self { start: self.start + offset, ..self }
    }

    /// The value of a link to this.
    pub fn link(self) -> u32 {
        (self.start / GRANULE) as u32
    }

    pub fn bytes(self, offset: usize, length: usize) -> &'a [Cell<u8>] {
        self.file.get(self.start + offset..self.start + offset + length).unwrap_or_default()
    }

    pub fn read(self, offset: usize, width: usize) -> u64 {
        self.bytes(offset, width).iter().rfold(0, |value, byte| value << 8 | u64::from(byte.get()))
    }

    pub fn write(self, offset: usize, width: usize, value: u64) {
        self.bytes(offset, width).iter().zip(value.to_le_bytes()).for_each(|(to, it)| to.set(it));
    }

    pub fn u32(self, offset: usize) -> u32 {
        self.read(offset, 4) as u32
    }

    pub fn u64(self, offset: usize) -> u64 {
        self.read(offset, 8)
    }

    /// The structure of `size` bytes that the link at `offset` leads to, unless it is null.
    pub fn follow(self, offset: usize, size: usize) -> Attempt<Option<Self>> {
        let start = self.u32(offset) as usize * GRANULE;
        (start != 0).then(|| self.at(start, size)).transpose()
    }

    /// The nodes of the list that starts at the link `first`, and goes on at each node's `next`.
    /// The list is walked once beforehand, so that a circle is found before anything is done for
    /// it.
    pub fn list(
        self,
        first: usize,
        next: usize,
        size: usize,
    ) -> Attempt<impl Iterator<Item = Self> + use<'a>> {
        let start = self.follow(first, size)?;
        let (mut node, mut landmark, mut steps) = (start, 0, 0usize);
        while let Some(present) = node {
            if present.start == landmark {
                return Err(Damaged);
            }
            steps += 1;
            landmark = if steps.is_power_of_two() { present.start } else { landmark };
            node = present.follow(next, size)?;
        }
        Ok(core::iter::successors(start, move |node| node.follow(next, size).ok()?).take(steps))
    }
}
