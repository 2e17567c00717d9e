//! Reading an ELF file of either word size and byte order, without the heap. The file may be
//! anybody's, so every offset in it is checked.
#![allow(unsafe_code)]

use crate::sys::arch::ELF_MACHINE;
use crate::sys::file::File;
use core::ops::{Deref, Range};
use rustix::io::pread;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;
const DT_STRSZ: u64 = 10;
const DT_SONAME: u64 = 14;
const DT_RPATH: u64 = 15;
const DT_RUNPATH: u64 = 29;

/// Linux starts no program whose table of segments is larger than a page.
const MOST_SEGMENTS: u64 = 128;

pub struct Elf {
    pub file: File,
    header: [u8; 64],
}

/// A program header.
pub struct Segment {
    kind: u32,
    is_executable: bool,
    offset: u64,
    address: u64,
    size: u64,
}

/// The whole file, mapped for reading.
pub struct Image(*mut u8, usize);

impl Elf {
    pub fn new(file: File, start: &[u8]) -> Option<Self> {
        let header = *start.first_chunk().filter(|_| start.starts_with(b"\x7fELF"))?;
        Some(Self { file, header })
    }

    pub fn is_64_bit(&self) -> bool {
        self.header[libc::EI_CLASS] == libc::ELFCLASS64
    }

    fn is_big_endian(&self) -> bool {
        self.header[libc::EI_DATA] == libc::ELFDATA2MSB
    }

    pub fn machine(&self) -> u16 {
        self.field(&self.header, 18..20, 18..20) as u16
    }

    pub fn is_native(&self) -> bool {
        self.is_64_bit() && !self.is_big_endian() && self.machine() == ELF_MACHINE
    }

    /// A number that lies at `wide` in a structure of a 64-bit file, and otherwise at `narrow`.
    fn field(&self, structure: &[u8], wide: Range<usize>, narrow: Range<usize>) -> u64 {
        let bytes = structure.get(if self.is_64_bit() { wide } else { narrow }).unwrap_or_default();
        let append = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        if self.is_big_endian() {
            bytes.iter().fold(0, append)
        } else {
            bytes.iter().rfold(0, append)
        }
    }

    fn read<'a>(&self, offset: u64, size: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        let size = buffer.len().min(size as usize);
        let length = pread(&self.file, &mut buffer[..size], offset).unwrap_or(0);
        &buffer[..length]
    }

    fn segments(&self) -> impl Iterator<Item = Segment> {
        let table = self.field(&self.header, 32..40, 28..32);
        let stride = self.field(&self.header, 54..56, 42..44);
        (0..self.field(&self.header, 56..58, 44..46).min(MOST_SEGMENTS)).map(move |at| {
            let mut buffer = [0; 56];
            let entry = self.read(table.saturating_add(at * stride), stride, &mut buffer);
            Segment {
                kind: self.field(entry, 0..4, 0..4) as u32,
                is_executable: self.field(entry, 4..8, 24..28) as u32 & libc::PF_X != 0,
                offset: self.field(entry, 8..16, 4..8),
                address: self.field(entry, 16..24, 8..12),
                size: self.field(entry, 32..40, 16..20),
            }
        })
    }

    /// The loader's path, or as much of it as fits.
    pub fn interpreter<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let segment = self.segments().find(|it| it.kind == libc::PT_INTERP)?;
        self.read(segment.offset, segment.size, buffer).split(|&byte| byte == 0).next()
    }

    /// Whether a section has a name that only Go's linker gives.
    #[inline(never)]
    pub fn is_go(&self) -> bool {
        let stride = self.field(&self.header, 58..60, 46..48);
        let names = self.field(&self.header, 62..64, 50..52) * stride;
        let mut buffer = [0; 512];
        let start = self.field(&self.header, 40..48, 32..36).saturating_add(names);
        let entry = self.read(start, stride, &mut buffer);
        let (offset, size) = (self.field(entry, 24..32, 16..20), self.field(entry, 32..40, 20..24));
        let mut names = self.read(offset, size, &mut buffer).split(|&byte| byte == 0);
        names.any(|name| matches!(name, b".go.buildinfo" | b".gopclntab" | b".note.go.buildid"))
    }

    /// Whether it is a shared library that can be run, as a loader is. musl's may lack a name, but
    /// has a symbol for debuggers.
    pub fn is_library(&self) -> bool {
        let is_dynamic = self.segments().any(|it| it.kind == libc::PT_DYNAMIC);
        let is_named = |image: Image| {
            let names = self.names(&image).unwrap_or_default();
            self.tag(&image, DT_SONAME).is_some() || has_name(names, b"_dl_debug_addr")
        };
        is_dynamic && self.map().is_some_and(is_named)
    }

    pub fn map(&self) -> Option<Image> {
        let length = rustix::fs::fstat(&self.file).ok()?.st_size as usize;
        // SAFETY: the kernel chooses a free place.
        let start =
            unsafe { mmap(0 as _, length, ProtFlags::READ, MapFlags::PRIVATE, &self.file, 0) };
        Some(Image(start.ok()?.cast(), length))
    }

    /// The contents of each segment that holds code.
    pub fn code<'a>(&self, image: &'a Image) -> impl Iterator<Item = &'a [u8]> {
        let segments = self.segments().filter(|it| it.kind == libc::PT_LOAD && it.is_executable);
        segments.filter_map(|it| image.part(it.offset, it.size))
    }

    fn tags(&self, image: &Image, wanted: u64) -> impl Iterator<Item = u64> {
        let table = self.segments().find(|it| it.kind == libc::PT_DYNAMIC);
        let entries = table.and_then(|it| image.part(it.offset, it.size)).unwrap_or_default();
        let entries = entries.chunks_exact(if self.is_64_bit() { 16 } else { 8 });
        let found = entries.filter(move |entry| self.field(entry, 0..8, 0..4) == wanted);
        found.map(|entry| self.field(entry, 8..16, 4..8))
    }

    fn tag(&self, image: &Image, wanted: u64) -> Option<u64> {
        self.tags(image, wanted).next()
    }

    fn texts<'a>(&self, image: &'a Image, wanted: u64) -> impl Iterator<Item = &'a [u8]> {
        let names = self.names(image).unwrap_or_default();
        let text = move |at| names.get(at as usize..)?.split(|&byte| byte == 0).next();
        self.tags(image, wanted).filter_map(text)
    }

    /// The names of the libraries that it is linked with.
    pub fn libraries<'a>(&self, image: &'a Image) -> impl Iterator<Item = &'a [u8]> {
        self.texts(image, DT_NEEDED)
    }

    /// Where it asks for them to be looked for, with colons between the directories.
    pub fn search_path<'a>(&self, image: &'a Image) -> &'a [u8] {
        self.texts(image, DT_RUNPATH).chain(self.texts(image, DT_RPATH)).next().unwrap_or_default()
    }

    /// The names of the symbols that it imports and exports.
    fn names<'a>(&self, image: &'a Image) -> Option<&'a [u8]> {
        let address = self.tag(image, DT_STRTAB)?;
        let offset = self.segments().filter(|it| it.kind == libc::PT_LOAD).find_map(|it| {
            address.checked_sub(it.address).filter(|&at| at < it.size)?.checked_add(it.offset)
        })?;
        image.part(offset, self.tag(image, DT_STRSZ)?)
    }

    /// Whether it names one of libc's System V functions. Those for 64-bit times end in `64`,
    /// and Termux's headers add a prefix.
    pub fn imports_system_v(&self, image: &Image) -> bool {
        let mut names = self.names(image).unwrap_or_default().split(|&byte| byte == 0);
        names.any(|name| {
            let name =
                name.strip_prefix(b"__").or(name.strip_prefix(b"libandroid_")).unwrap_or(name);
            match name.strip_suffix(b"64").unwrap_or(name).split_at_checked(3) {
                Some((b"msg", rest)) => matches!(rest, b"get" | b"ctl" | b"snd" | b"rcv"),
                Some((b"sem", rest)) => matches!(rest, b"get" | b"ctl" | b"op" | b"timedop"),
                Some((b"shm", rest)) => matches!(rest, b"get" | b"ctl" | b"at" | b"dt"),
                _ => false,
            }
        })
    }
}

fn has_name(names: &[u8], wanted: &[u8]) -> bool {
    names.split(|&byte| byte == 0).any(|name| name == wanted)
}

impl Image {
    fn part(&self, offset: u64, size: u64) -> Option<&[u8]> {
        self.get(offset as usize..offset.checked_add(size)? as usize)
    }
}

impl Deref for Image {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping lasts as long as `self`. A program's file does not change while it is
        // being started, or else the program would crash as we would.
        unsafe { core::slice::from_raw_parts(self.0, self.1) }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and every borrow of it has ended.
        let _ = unsafe { munmap(self.0.cast(), self.1) };
    }
}
