//! Structures in the copied file, and the links between them.

use super::offsets::Pair;
use crate::sys::process::{Pid, PidSpace};
use crate::{Attempt, Failure::Damaged};
use core::cell::Cell;

/// The unit of links, in bytes.
pub const GRANULE: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    One,
    Two,
}

/// An offset or a size, which may depend on the format.
pub trait Number: Copy {
    fn of(self, format: Format) -> usize;
}

impl Number for usize {
    fn of(self, _: Format) -> usize {
        self
    }
}

impl Number for Pair {
    fn of(self, format: Format) -> usize {
        self[format as usize]
    }
}

/// A structure that is known to lie inside the file. Its fields are named by their offsets.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    file: &'a [Cell<u8>],
    start: usize,
    pub format: Format,
}

impl<'a> Record<'a> {
    pub fn whole(file: &'a [Cell<u8>], format: Format) -> Self {
        Self { file, start: 0, format }
    }

    /// The structure of `size` bytes that starts at this position in the file.
    pub fn at(self, start: usize, size: impl Number) -> Attempt<Self> {
        self.file.get(start..start.saturating_add(size.of(self.format))).ok_or(Damaged)?;
        Ok(Self { start, ..self })
    }

    pub fn file_length(self) -> usize {
        self.file.len()
    }

    /// A structure inside this one.
    pub fn part(self, offset: impl Number) -> Self {
        Self { start: self.start + offset.of(self.format), ..self }
    }

    /// An element of the array that starts here.
    pub fn element(self, index: usize, size: impl Number) -> Self {
        self.part(index * size.of(self.format))
    }

    /// The value of a link to this structure.
    pub fn link(self) -> u32 {
        (self.start / GRANULE) as u32
    }

    pub fn bytes(self, length: usize) -> &'a [Cell<u8>] {
        self.file.get(self.start..self.start + length).unwrap_or_default()
    }

    /// The number of `width` bytes that starts here.
    #[inline(never)]
    pub fn read(self, width: usize) -> u64 {
        self.bytes(width).iter().rfold(0, |value, byte| value << 8 | u64::from(byte.get()))
    }

    #[inline(never)]
    pub fn write(self, width: usize, value: u64) {
        self.bytes(width).iter().zip(value.to_le_bytes()).for_each(|(to, it)| to.set(it));
    }

    pub fn u32(self, offset: impl Number) -> u32 {
        self.part(offset).read(4) as u32
    }

    pub fn u64(self, offset: impl Number) -> u64 {
        self.part(offset).read(8)
    }

    /// Format 1 did not note which PID namespace a pid was from, and showed it to all as it was.
    pub fn pid(self, offset: impl Number) -> Pid {
        let space = if self.format == Format::One { 0 } else { self.part(offset).u32(4) };
        Pid { number: self.u32(offset) as i32, space: PidSpace(space) }
    }

    /// The structure of `size` bytes that the link at `offset` leads to, unless it is null.
    pub fn follow(self, offset: impl Number, size: impl Number) -> Attempt<Option<Self>> {
        let start = self.u32(offset) as usize * GRANULE;
        (start != 0).then(|| self.at(start, size)).transpose()
    }

    /// The nodes of the list whose first link lies here, and which goes on at each node's `next`.
    /// The list is walked once beforehand, so that a cycle is found before anything is done for it.
    pub fn list(self, next: usize, size: usize) -> Attempt<impl Iterator<Item = Self> + use<'a>> {
        let start = self.follow(0, size)?;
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
