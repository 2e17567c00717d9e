//! Telling when a namespace that `CLONE_NEWIPC` gave has lost its last process.

use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sysvshim_core::store::unshared::{Unshared, Viewpoint, space_behind};

/// Those of the directories that are such namespaces, and that surely no process belongs to.
pub fn abandoned(directories: &[PathBuf]) -> Vec<&PathBuf> {
    let own = Viewpoint::own();
    let judged = directories.iter().filter_map(|directory| {
        let Unshared { viewpoint, ipc_space } = Unshared::parse(directory.as_os_str().as_bytes())?;
        (ipc_space != 0 && own.covers(viewpoint)).then_some((directory, ipc_space))
    });
    let judged: Vec<_> = judged.collect();
    let inhabited = if judged.is_empty() { HashSet::new() } else { inhabited_spaces() };
    judged.into_iter().filter(|(_, space)| !inhabited.contains(space)).map(|it| it.0).collect()
}

/// The kernel's IPC namespaces that any thread is in.
fn inhabited_spaces() -> HashSet<u64> {
    let threads =
        entries("/proc".as_ref()).flat_map(|process| entries(&process.path().join("task")));
    threads.map(|thread| space_behind(thread.path().join("ns/ipc"))).collect()
}

fn entries(directory: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}
