//! Searching the libraries that a program is linked with for System V calls.
//!
//! It looks where a loader would most likely find them, and does not go on to their own libraries.

use super::CAUTIOUSLY;
use super::elf::{Elf, Image};
use crate::sys::counted::with_spare;
use crate::sys::file::File;
use crate::sys::text::{Text, with_path};
use rustix::fd::{AsFd, AsRawFd, BorrowedFd};
use rustix::fs::{self, CWD, Mode};

type Directory = Text<512>;

/// `search_path` is the program's `LD_LIBRARY_PATH`.
#[inline(never)]
pub fn import_system_v(program: &Elf, image: &Image, search_path: &[u8]) -> bool {
    with_spare(|[origin, beside_loader]: &mut [Directory; 2]| {
        directory_of(program.file.as_fd(), origin);
        if let Some(loader) = program.interpreter(&mut [0; 128]).and_then(|path| open(&[path])) {
            directory_of(loader.as_fd(), beside_loader);
        }
        let chosen = [search_path, program.search_path(image)].into_iter();
        let chosen =
            chosen.flat_map(|list| list.split(|&byte| byte == b':')).filter(|it| !it.is_empty());
        let directories = chosen.chain([&beside_loader[..], b"/usr/lib"]).map(|directory| {
            let rest = directory.strip_prefix(b"$ORIGIN").or(directory.strip_prefix(b"${ORIGIN}"));
            rest.map_or([directory, b""], |rest| [origin, rest])
        });
        // The C library has these names because it defines them.
        let is_libc = |name: &&[u8]| name.starts_with(b"libc.") || name.starts_with(b"ld-");
        program.libraries(image).filter(|name| !is_libc(name)).any(|name| {
            let mut found =
                directories.clone().filter_map(|[start, rest]| read(&[start, rest, b"/", name]));
            let library = found.find(|it| it.machine() == program.machine());
            library.is_some_and(|it| it.map().is_some_and(|image| it.imports_system_v(&image)))
        })
    })
}

fn open(parts: &[&[u8]]) -> Option<File> {
    with_path(parts, |path| fs::open(path, CAUTIOUSLY, Mode::empty())).ok().map(File::from)
}

fn read(parts: &[&[u8]]) -> Option<Elf> {
    let (file, mut start) = (open(parts)?, [0; 64]);
    rustix::io::pread(&file, &mut start, 0).ok()?;
    Elf::new(file, &start)
}

/// Without /proc it stays empty.
fn directory_of(file: BorrowedFd, directory: &mut Directory) {
    let link = Text::<32>::format(format_args!("/proc/self/fd/{}", file.as_raw_fd()));
    let mut path = [0; 256];
    let length = fs::readlinkat_raw(CWD, link.as_c_str(), &mut path[..]).unwrap_or(0);
    directory.push(&path[..path[..length].iter().rposition(|&byte| byte == b'/').unwrap_or(0)]);
}
