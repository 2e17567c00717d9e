//! What the tool does to a namespace's files: removing them, copying them, and clearing up.

use super::check::with_all_locks;
use super::{Error, Options, Result, cause, path_buf, read_environment, visit};
use crate::memory::{View, digest};
use crate::namespace::{Namespace, find};
use crate::registry::{Id, Lookup, Object};
use crate::segment_files::{Source, count_elsewhere, remove_kernel_segments};
use crate::store::{Absence, Cause, Found, Request, failed_to, sweep_overflow};
use crate::sys::file::{self, File, Space};
use crate::sys::text::Text;
use crate::{Attempt, Errno, LAYOUT, shm};
use rustix::fs::statfs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Deletes the namespace's files, and its directory if nothing else is in it.
pub fn remove(directory: &Path, options: &Options, force: bool) -> Result<()> {
    let empty_kernel =
        |it: &Found| remove_kernel_segments(&it.files, digest(&it.status.device_and_inode));
    options.with(directory, |request| Namespace::remove(request, LAYOUT, force, empty_kernel))
}

/// The directory of this user's named namespaces in one of the [stores](super::stores).
pub fn home_in(store: &Path, absence: Absence) -> Result<PathBuf> {
    let request = Request { store: Text::of(store.as_os_str().as_bytes()), ..read_environment()? };
    request
        .home(absence)
        .map(|home| path_buf(&home))
        .map_err(|cause| Error::new(&request.store, cause))
}

/// Deletes what has ended unseen in `store`, where `home` is the user's directory if that exists.
pub fn sweep(store: &Path, home: Option<&Path>) {
    let temporary = std::env::var_os("TMPDIR").unwrap_or_default();
    match home {
        Some(home) => Namespace::sweep_unshared(home.as_os_str().as_bytes(), LAYOUT),
        // A store that has not been used yet may replace that of a container before its restart.
        None if statfs(store).is_ok_and(|it| Space::from(it).is_memory) => {
            sweep_overflow(store.as_os_str().as_bytes(), temporary.as_bytes());
        }
        None => {}
    }
}

/// How many segments lie outside the namespace's directory: in the kernel, and in overflow
/// directories. A copy of the directory would lack those.
pub fn segments_elsewhere(directory: &Path, options: &Options) -> Result<(u64, u64)> {
    options.look(directory, |request| {
        Ok(count_elsewhere(&find(request, LAYOUT, Absence::Refuse)?.files))
    })
}

/// Whether a lock on the namespace's file system lasts for as long as its file is mapped.
pub fn mappings_keep_locks(directory: &Path) -> Result<bool> {
    let open = |request: &Request| Namespace::open(request, LAYOUT, Absence::Create);
    Options::default().with(directory, |request| Ok(!open(request)?.view().loses_locks()))
}

/// Makes the new namespace `to` a copy of `from` that shares nothing with it. The original's calls
/// wait meanwhile, so its queues and sets are copied as they were at one moment.
pub fn copy(from: &Path, options: &Options, to: &Path) -> Result<()> {
    let request = Options::default().request(to.as_os_str())?;
    let copied = options.with(from, |original| {
        let namespace = Namespace::open(original, LAYOUT, Absence::Refuse)?;
        let state = namespace.files().open_state().map_err(failed_to("open its state file"))?;
        let mut outcome = Ok(());
        let mut copy = || outcome = copy_locked(namespace.view(), &state, &request);
        visit(&namespace, |call| with_all_locks(call, |_| copy())).map_err(cause)?;
        Ok(outcome)
    })?;
    copied.map_err(|cause| Error::new(&request.name, cause))
}

fn copy_locked(original: View, state: &File, to: &Request) -> std::result::Result<(), Cause> {
    Found::find(to, Absence::Create, |copy| copy_sparsely(state, copy))?;
    // Opening a copy ends the recorded processes, and so frees the locks that are held now.
    let namespace = Namespace::open(to, LAYOUT, Absence::Refuse)?;
    let open = |id| bytes_of(original, id);
    visit(&namespace, |call| shm::fill_copy(call, open)).map_err(|failure| match failure {
        crate::Failure::Refused(_) => Cause::Refused("a segment could not be copied"),
        failure => cause(failure),
    })
}

fn bytes_of(view: View, id: Id) -> Attempt<Option<Source>> {
    let (segment, _) = shm::Segment::registry(view).look_up(view, Lookup::Id(id))?;
    Ok(segment.backing().peek(view).map_err(|cause| view.files().report(cause))?)
}

fn copy_sparsely(from: &File, to: &File) -> crate::Result<()> {
    let length = rustix::fs::fstat(from)?.st_size as u64;
    file::resize(to, length)?;
    // Linux would put every write at the end of a file that is open for appending.
    rustix::fs::fcntl_setfl(to, rustix::fs::OFlags::empty())?;
    let mut buffer = vec![0; 1 << 20];
    for data in std::iter::successors(file::next_data(from, 0, length), |it| {
        file::next_data(from, it.end, length)
    }) {
        for at in data.clone().step_by(buffer.len()) {
            let wanted = buffer.len().min((data.end - at) as usize);
            let part = &mut buffer[..wanted];
            if rustix::io::pread(from, &mut *part, at)? != wanted {
                return Err(Errno::IO);
            }
            if rustix::io::pwrite(to, part, at)? != wanted {
                return Err(Errno::NOSPC);
            }
        }
    }
    Ok(())
}
