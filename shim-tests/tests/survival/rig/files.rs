//! A namespace seen from outside, as files.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sysvshim_core::admin::{Options, check};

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

pub fn state_file(namespace: &Path) -> PathBuf {
    let state = files_under(namespace).into_iter().find(|path| path.ends_with("state"));
    state.unwrap_or_else(|| panic!("{} has no state file", namespace.display()))
}

/// The bytes of storage in use.
pub fn footprint(namespace: &Path) -> u64 {
    files_under(namespace).iter().map(|path| path.metadata().unwrap().blocks() * 512).sum()
}

/// The name, mode and bytes of everything below a directory.
pub fn contents(directory: &Path) -> BTreeMap<PathBuf, (u32, Option<Vec<u8>>)> {
    let read = |path: PathBuf| {
        let metadata = path.symlink_metadata().unwrap();
        let bytes = metadata.is_file().then(|| fs::read(&path).unwrap());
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
