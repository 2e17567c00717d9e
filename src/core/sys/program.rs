//! Telling which programs have a loader that cannot take the library, and would say so at length.
//!
//! This runs just before an exec, perhaps in a vfork child on a small stack.

use super::arch::ELF_MACHINE;
use super::file::File;
use core::ffi::CStr;
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::pread;

/// Linux reads this much of a program, and follows this many `#!` lines in a row.
const START: usize = 256;
const MOST_SCRIPTS: usize = 5;

/// Opens what may not be a regular file, without waiting and without taking a terminal.
pub const CAUTIOUSLY: OFlags =
    OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// Whether running `program` starts a loader of another word size or processor. Unsure means no.
pub fn has_foreign_loader(program: BorrowedFd) -> bool {
    let mut interpreter: Option<File> = None;
    for _ in 0..=MOST_SCRIPTS {
        let program = interpreter.as_ref().map_or(program, File::as_fd);
        // The last byte stays zero, to end an interpreter's name.
        let mut start = [0; START + 1];
        if pread(program, &mut start[..START], 0).is_err() {
            break;
        }
        let Some(name) = interpreter_in(&mut start) else {
            return Header::of(&start)
                .is_some_and(|it| it.is_foreign() && it.names_loader(program));
        };
        let Ok(next) = open(name, CAUTIOUSLY, Mode::empty()) else { break };
        interpreter = Some(next.into());
    }
    false
}

fn interpreter_in(start: &mut [u8]) -> Option<&CStr> {
    let line = start.strip_prefix(b"#!")?;
    let from = 2 + line.iter().position(|byte| !b" \t".contains(byte))?;
    *start[from..].iter_mut().find(|byte| b" \t\n\0".contains(byte))? = 0;
    CStr::from_bytes_until_nul(&start[from..]).ok()
}

/// The start of an ELF file of either word size and byte order.
struct Header<'a>(&'a [u8]);

impl<'a> Header<'a> {
    fn of(start: &'a [u8]) -> Option<Self> {
        start.starts_with(b"\x7fELF").then_some(Self(start))
    }

    fn is_64_bit(&self) -> bool {
        self.0[libc::EI_CLASS] == libc::ELFCLASS64
    }

    fn is_big_endian(&self) -> bool {
        self.0[libc::EI_DATA] == libc::ELFDATA2MSB
    }

    fn number(&self, bytes: &[u8]) -> u64 {
        let append = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        match self.is_big_endian() {
            true => bytes.iter().fold(0, append),
            false => bytes.iter().rfold(0, append),
        }
    }

    fn is_foreign(&self) -> bool {
        let machine = self.number(&self.0[18..20]);
        !self.is_64_bit() || self.is_big_endian() || machine != ELF_MACHINE.into()
    }

    /// A static program does not, and passes the preload on to its children unread.
    fn names_loader(&self, program: BorrowedFd) -> bool {
        let places =
            if self.is_64_bit() { [32..40, 54..56, 56..58] } else { [28..32, 42..44, 44..46] };
        let [table, stride, count] = places.map(|place| self.number(&self.0[place]));
        let mut kinds = (0..count).map_while(|at| {
            let mut kind = [0; 4];
            let length = pread(program, &mut kind, table.checked_add(at * stride)?).ok()?;
            (length == kind.len()).then(|| self.number(&kind))
        });
        kinds.any(|kind| kind == libc::PT_INTERP.into())
    }
}
