//! Reading a state file of format 1 or 2, which nothing vouches for.
//!
//! The two formats are alike enough for one reader, which takes their differences from
//! [`offsets`]. The file is first copied into private memory. So recovery changes only the copy,
//! and no hole or truncation can fault.

mod objects;
mod offsets;
mod record;
mod recovery;
mod segments;
mod settings;
mod tables;

pub use tables::Kind;

use super::Result;
use crate::Errno;
use crate::memory::{Mapping, file_identity};
use crate::store::{Cause, failed_to};
use crate::sys::file::File;
use crate::sys::process;
use core::cell::Cell;
use memmap2::{MmapMut, MmapOptions};
use offsets::{LAYOUTS, root};
use record::{Format, GRANULE, Number, Record};
use rustix::fs::{self, SeekFrom};
use rustix::io::{pread, retry_on_intr};

/// A private copy of the part of the file that is in use.
pub struct Image {
    bytes: MmapMut,
    format: Format,
    identity: u64,
}

/// The namespace as its next user would have found it.
#[derive(Clone, Copy)]
pub struct State<'a> {
    root: Record<'a>,
    /// Whether this is another file than the one in which the namespace was last used.
    is_copy: bool,
    /// Whether the processes that it records may still run, which a copy or a boot rules out.
    is_in_place: bool,
}

fn unreadable(errno: Errno) -> Cause {
    Cause::System("read its state file", errno)
}

/// The `N` bytes at `offset` in the file, with zeroes for those that lie past its end.
fn read_field<const N: usize>(state: &File, offset: usize) -> Result<[u8; N]> {
    let mut field = [0; N];
    retry_on_intr(|| pread(state, &mut field[..], offset as u64)).map_err(unreadable)?;
    Ok(field)
}

/// The format that the file's label names.
pub fn format_of(state: &File) -> Result<u32> {
    read_field(state, root::FORMAT).map(u32::from_le_bytes)
}

impl Image {
    #[inline(never)]
    pub fn read(state: &File) -> Result<Self> {
        let status = fs::fstat(state).map_err(unreadable)?;
        let label = (format_of(state)?, u64::from_le_bytes(read_field(state, root::LAYOUT)?));
        let format = match label {
            (1, layout) if layout == LAYOUTS[0] => Format::One,
            (2, layout) if layout == LAYOUTS[1] => Format::Two,
            _ => return Err(Cause::OtherLayout),
        };
        let extent = u64::from_le_bytes(read_field(state, root::EXTENT.of(format))?);
        let size = (extent as u32 as usize * GRANULE).max(root::SIZE.of(format));
        if extent as u32 != !(extent >> 32) as u32 {
            return Err(Cause::INCONSISTENT);
        } else if size > status.st_size as usize {
            return Err(Mapping::TRUNCATED);
        }
        let bytes = MmapOptions::new().len(size).no_reserve_swap().map_anon();
        let mut bytes = bytes.or(Err(Errno::NOMEM)).map_err(failed_to("copy its state file"))?;
        let mut at = 0;
        while at < size {
            // Holes are skipped where the file system tells of them.
            let find = |from| fs::seek(state, from).map(|found| found as usize);
            let start = match find(SeekFrom::Data(at as u64)) {
                Err(Errno::NXIO) => break,
                found => found.unwrap_or(at),
            };
            let end = find(SeekFrom::Hole(start as u64)).unwrap_or(size).min(size);
            let Some(room) = bytes.get_mut(start..end).filter(|_| start < size) else { break };
            at = match retry_on_intr(|| pread(state, &mut *room, start as u64)) {
                Ok(0) => return Err(Mapping::TRUNCATED),
                length => start + length.map_err(unreadable)?,
            };
        }
        Ok(Self { bytes, format, identity: file_identity(&status) })
    }

    /// Finishes what the namespace's last users left undone, as if they had all been killed.
    #[inline(never)]
    pub fn recover(&mut self) -> Result<State<'_>> {
        let file = Cell::from_mut(&mut self.bytes[..]).as_slice_of_cells();
        let root = Record::whole(file, self.format);
        let differs = |at, here: u64| here != 0 && ![0, here].contains(&root.u64(at));
        let is_copy = differs(root::FILE, self.identity);
        let is_in_place = !is_copy && !differs(root::BOOT, process::boot());
        let state = State { root, is_copy, is_in_place };
        let recovered = state.recover_journals().and_then(|()| state.detach_all());
        recovered.map(|()| state).or(Err(Cause::INCONSISTENT))
    }
}

impl State<'_> {
    pub fn is_extended(self) -> bool {
        self.root.u32(root::IS_EXTENDED) != 0
    }

    /// How many bytes of its file are in use.
    pub fn size(self) -> usize {
        self.root.file_length()
    }
}
