//! A namespace seen from outside, as files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{SeekFrom, seek};
use sysvshim_core::admin::{Options, check};

/// The contents of a sparse file. A state file is as long as its file system, so it must never be
/// read whole.
#[derive(Clone, PartialEq)]
pub struct Image {
    /// Up to the last page that is not all zeroes.
    pub bytes: Vec<u8>,
    pub length: u64,
}

impl Image {
    pub fn of(path: &Path) -> Self {
        const PAGE: usize = 4096;
        let (file, mut end) = (File::open(path).unwrap(), 0);
        while let Ok(data) = seek(&file, SeekFrom::Data(end)) {
            end = seek(&file, SeekFrom::Hole(data)).unwrap();
        }
        let mut bytes = vec![0; end as usize];
        file.read_exact_at(&mut bytes, 0).unwrap();
        let last = bytes.chunks(PAGE).rposition(|page| page != &[0; PAGE][..page.len()]);
        bytes.truncate(last.map_or(0, |last| (last + 1) * PAGE));
        Self { bytes, length: file.metadata().unwrap().len() }
    }

    pub fn write_to(&self, path: &Path) {
        let file = File::create(path).unwrap();
        file.write_all_at(&self.bytes, 0).unwrap();
        file.set_len(self.length).unwrap();
    }
}

/// How many bytes of the state file are in use.
pub fn extent(namespace: &Path) -> u64 {
    extent_of(&File::open(state_file(namespace)).unwrap())
}

fn extent_of(state: &File) -> u64 {
    const GRANULE: u64 = 128;
    let mut granules = [0; 4];
    // A file that is just being made is still empty.
    state.read_at(&mut granules, GRANULE).unwrap();
    u64::from(u32::from_ne_bytes(granules)) * GRANULE
}

/// A quick way to see, again and again, whether those bytes have changed: it counts the changes.
pub fn change_counter(namespace: &Path) -> impl FnMut() -> usize {
    let (mut state, mut old, mut new, mut changes) = (None, Vec::new(), Vec::new(), 0);
    move || {
        state = state.take().or_else(|| File::open(find_state_file(namespace)?).ok());
        if let Some(state) = &state {
            new.resize(extent_of(state) as usize, 0);
            state.read_exact_at(&mut new, 0).unwrap();
            changes += usize::from(new != old);
            std::mem::swap(&mut old, &mut new);
        }
        changes
    }
}

/// Everything below a directory, in order.
pub fn files_under(directory: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory).into_iter().flatten().map(Result::unwrap) {
        found.push(entry.path());
        if entry.file_type().unwrap().is_dir() {
            found.extend(files_under(&entry.path()));
        }
    }
    found.sort();
    found
}

fn find_state_file(namespace: &Path) -> Option<PathBuf> {
    files_under(namespace).into_iter().find(|path| path.ends_with("state"))
}

pub fn state_file(namespace: &Path) -> PathBuf {
    let state = find_state_file(namespace);
    state.unwrap_or_else(|| panic!("{} has no state file", namespace.display()))
}

/// The files that a namespace with no objects should not have.
pub fn leftovers(namespace: &Path) -> Vec<PathBuf> {
    // There is one of these for each opened setting, each slot that was used, and each overflow.
    let is_kept = |file: &Path| {
        ["draft", "lease", "overflow"].iter().any(|it| file.file_stem().unwrap() == *it)
    };
    let (state, mut files) = (state_file(namespace), files_under(namespace));
    files.retain(|file| !state.starts_with(file) && !is_kept(file));
    // A few erased files wait for the next segments. `check` finds any that is not recorded.
    let is_erased = |file: &Path| file.metadata().unwrap().blocks() == 0;
    let mut spares = 0..4;
    files.retain(|it| {
        !(it.file_stem().unwrap() == "segment" && is_erased(it) && spares.next().is_some())
    });
    files
}

/// The bytes of storage in use.
pub fn footprint(namespace: &Path) -> u64 {
    files_under(namespace).iter().map(|path| path.metadata().unwrap().blocks() * 512).sum()
}

/// The name, mode and bytes of everything below a directory.
pub fn contents(directory: &Path) -> BTreeMap<PathBuf, (u32, Option<Image>)> {
    let read = |path: PathBuf| {
        let metadata = path.symlink_metadata().unwrap();
        let bytes = metadata.is_file().then(|| Image::of(&path));
        (path, (metadata.mode(), bytes))
    };
    files_under(directory).into_iter().map(read).collect()
}

#[track_caller]
pub fn assert_sound(namespace: &Path) {
    assert_eq!(broken_invariants(namespace), [""; 0]);
}

/// What `sysvshim check` finds.
#[track_caller]
pub fn broken_invariants(namespace: &Path) -> Vec<String> {
    check(namespace, &Options::default()).unwrap()
}

/// Takes all but `free` bytes of a file system.
pub fn fill_disk(filler: &Path, free: u64) {
    let mut file = File::create(filler).unwrap();
    let full = io::copy(&mut io::repeat(1), &mut file).unwrap_err();
    assert_eq!(full.kind(), io::ErrorKind::StorageFull);
    file.set_len(file.metadata().unwrap().len().saturating_sub(free)).unwrap();
}

/// Removing alone frees nothing while another test's child has inherited the descriptor.
pub fn free_disk(filler: &Path) -> io::Result<()> {
    File::options().write(true).open(filler)?.set_len(0)?;
    fs::remove_file(filler)
}
