//! Reading a state file of format 1, which nothing vouches for.
//!
//! That format was only ever written on x86-64, with one layout. Its offsets are spelt out here as
//! numbers, so that no change to the present structures can move them. The file is copied into
//! private memory first: recovery changes only the copy, and no hole or truncation can fault.

mod objects;
mod record;
mod recovery;
mod settings;
mod tables;

pub use tables::Kind;

use super::Result;
use crate::Errno;
use crate::memory::{Mapping, file_identity};
use crate::store::{Cause, failed_to};
use crate::sys::file::File;
use crate::sys::process::{self, PidSpace};
use core::cell::Cell;
use memmap2::{MmapMut, MmapOptions};
use record::{GRANULE, Record};
use rustix::fs::{self, SeekFrom};
use rustix::io::{pread, retry_on_intr};

const LAYOUT: u64 = 0x9132_b81a_57f0_125f;
/// The header, the root and the first page of threads.
const FIXED_SIZE: usize = 139_264;
const LARGEST_FILE: usize = GRANULE << 31;

// The header.
const FORMAT_AT: usize = 8;
const IS_EXTENDED: usize = 12;
const LAYOUT_AT: usize = 16;
const BOOT: usize = 32;
const PID_SPACE: usize = 40;
const FILE: usize = 48;
const ERA: usize = 56;
const END: usize = 144;
const ROOT: usize = 12_928;

/// A private copy of the file.
pub struct Image {
    bytes: MmapMut,
    identity: u64,
}

/// The namespace as its next user would have found it.
#[derive(Clone, Copy)]
pub struct State<'a> {
    fixed: Record<'a>,
    /// Whether the processes that it records may still run: it was not copied, nor the system
    /// booted.
    is_in_place: bool,
}

fn unreadable(errno: Errno) -> Cause {
    Cause::System("read its state file", errno)
}

impl Image {
    /// Whether the file, whose label has been verified, has an older format than the present one.
    pub fn is_in(state: &File) -> Result<bool> {
        let mut format = [0; 4];
        pread(state, &mut format[..], FORMAT_AT as u64).map_err(unreadable)?;
        Ok(u32::from_le_bytes(format) < crate::namespace::FORMAT)
    }

    #[inline(never)]
    pub fn read(state: &File) -> Result<Self> {
        let status = fs::fstat(state).map_err(unreadable)?;
        let size = (status.st_size as usize).min(LARGEST_FILE);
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
            let room = bytes.get_mut(start..end).unwrap_or_default();
            at = match retry_on_intr(|| pread(state, &mut *room, start as u64)) {
                Ok(0) => return Err(Mapping::TRUNCATED),
                length => start + length.map_err(unreadable)?,
            };
        }
        Ok(Self { bytes, identity: file_identity(&status) })
    }

    /// Finishes what the namespace's last users left undone. They have all gone.
    #[inline(never)]
    pub fn recover(&mut self) -> Result<State<'_>> {
        let file = Cell::from_mut(&mut self.bytes[..]).as_slice_of_cells();
        let fixed = Record::whole(file).at(0, FIXED_SIZE).or(Err(Mapping::TRUNCATED))?;
        if fixed.u32(FORMAT_AT) != 1 || fixed.u64(LAYOUT_AT) != LAYOUT {
            return Err(Cause::OtherLayout);
        }
        // The size in use is stored with its complement.
        if fixed.u32(END) != !fixed.u32(END + 4) {
            return Err(Cause::INCONSISTENT);
        } else if fixed.u32(END) as usize * GRANULE > file.len() {
            return Err(Mapping::TRUNCATED);
        }
        recovery::recover(fixed).or(Err(Cause::INCONSISTENT))?;
        let is_same = |at, here: u64| here == 0 || [0, here].contains(&fixed.u64(at));
        let is_in_place = is_same(FILE, self.identity) && is_same(BOOT, process::boot());
        Ok(State { fixed, is_in_place })
    }
}

impl State<'_> {
    pub fn is_extended(self) -> bool {
        self.fixed.u32(IS_EXTENDED) != 0
    }

    /// The length of its file.
    pub fn size(self) -> usize {
        self.fixed.file_length()
    }

    /// The one PID namespace that all the processes of the present era were in.
    fn pid_space(self) -> PidSpace {
        PidSpace::numbered(self.fixed.u64(PID_SPACE))
    }
}
