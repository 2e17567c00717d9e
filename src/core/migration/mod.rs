//! Bringing a namespace that an earlier release stored to the present format.
//!
//! The old state file is only read. Its objects are made again, by the present transactions, in a
//! new file beside it, and renaming that over the old one commits. So a failure or a kill before
//! then leaves the namespace as it was. The segments' own files stay where they are.
//!
//! Two locks are held throughout. The one on the directory admits one migration at a time. The
//! exclusive one on the old file shows that it has no users, and keeps new ones waiting: they then
//! see that it was deleted, open its successor, and refuse that as too new.

mod old;
mod rebuild;

use crate::memory::size_new_file;
use crate::namespace::{FORMAT, Namespace};
use crate::store::{Absence, Area, Cause, Files, Found, Request, failed_to};
use crate::sys::file::{self, File, Hold};
use crate::sys::futex::nap;
use crate::sys::time::MILLISECOND;
use crate::{Errno, Failure, LAYOUT};
use core::ffi::CStr;
use old::{Image, State};
use rustix::fs::{self, AtFlags, MemfdFlags, OFlags};

type Result<T> = core::result::Result<T, Cause>;

const STATE: &CStr = c"state";
const UNFINISHED: &CStr = c"state.new";

/// Migrates the namespace if an older format is why it could not be opened. Returns what still
/// stands in the way, which is [`Cause::Busy`] if it should just be opened again.
#[cold]
#[inline(never)]
pub fn remedy(cause: Cause, request: &Request) -> Cause {
    if cause != Cause::OlderFormat {
        return cause;
    }
    match crate::namespace::find(request, LAYOUT, Absence::Refuse).and_then(migrate) {
        Ok(()) => Cause::Busy,
        Err(Cause::Busy) => {
            nap(2 * MILLISECOND);
            Cause::Busy
        }
        Err(cause) => cause,
    }
}

/// Shows what a migration would make of a namespace of an older format, and changes nothing. The
/// result lies in private memory, and comes with the format that the namespace has. It shows no
/// sleepers or attachments, and may be refused as damaged while programs are changing it.
#[cold]
pub fn preview(found: &Found) -> Result<(Namespace, u32)> {
    let image = &mut Image::read(&found.state)?;
    let new = fs::memfd_create(c"sysvshim", MemfdFlags::CLOEXEC).map_err(failed_to("read it"))?;
    Ok((build(&new.into(), &found.files, image.recover()?)?, old::format_of(&found.state)?))
}

/// An open file with an exclusive lock on it.
struct Locked(File);

impl Drop for Locked {
    fn drop(&mut self) {
        file::unlock(&self.0);
    }
}

#[inline(never)]
fn migrate(Found { files, .. }: Found) -> Result<()> {
    let Locked(directory) = &lock_directory(&files)?;
    // Opened only now, since another process may have migrated it meanwhile.
    let old = file::open_at(directory, STATE, OFlags::RDONLY).or(Err(Cause::Busy))?;
    if old::format_of(&old)? >= FORMAT {
        return Ok(());
    }
    let Locked(old) = &lock_out_users(old)?;
    let image = &mut Image::read(old)?;
    let old = image.recover()?;
    if old.has_running_thread() {
        return Err(Cause::OlderFormat);
    }
    let result = replace(directory, &files, old);
    if result.is_err() {
        let _ = fs::unlinkat(directory, UNFINISHED, AtFlags::empty());
    }
    result
}

fn lock_directory(files: &Files) -> Result<Locked> {
    let directory = files.open_main().map_err(failed_to("open its directory"))?;
    match file::try_lock(&directory, Hold::Exclusive).map_err(failed_to("lock its directory"))? {
        true => Ok(Locked(directory)),
        false => Err(Cause::Busy),
    }
}

/// Tools hold the shared lock for a moment too, and so can a process that has just ended.
fn lock_out_users(state: File) -> Result<Locked> {
    let try_lock = |hold| file::try_lock(&state, hold).map_err(failed_to("lock its state file"));
    for pause in [1, 2, 4, 8, 16] {
        if try_lock(Hold::Exclusive)? {
            return Ok(Locked(state));
        }
        nap(pause * MILLISECOND);
    }
    let has_users = try_lock(Hold::Shared)?;
    file::unlock(&state);
    Err(if has_users { Cause::OlderFormat } else { Cause::Busy })
}

fn failed(errno: Errno) -> Cause {
    Cause::System("migrate it to the present format", errno)
}

#[inline(never)]
fn replace(directory: &File, files: &Files, old: State) -> Result<()> {
    let _ = fs::unlinkat(directory, UNFINISHED, AtFlags::empty());
    let new = file::create_at(directory, UNFINISHED, OFlags::RDWR).map_err(failed)?;
    let unused = old.unused_files().or(Err(Cause::INCONSISTENT))?;
    build(&new, files, old)?;
    // Or else a power cut could keep the rename and lose the contents.
    fs::fsync(&new).or_else(ignore_unsupported).map_err(failed)?;
    delete_unused(files, unused).and_then(|()| delete_tokens(directory)).map_err(failed)?;
    fs::renameat(directory, UNFINISHED, directory, STATE).map_err(failed)
}

/// Writes the old namespace's contents into the empty file `new`.
#[inline(never)]
fn build(new: &File, files: &Files, old: State) -> Result<Namespace> {
    size_new_file(new, old.size()).map_err(failed)?;
    let namespace = Namespace::empty(new, files.clone(), LAYOUT, old.is_extended());
    let namespace = namespace.map_err(failed)?;
    rebuild::fill(&namespace, old).map_err(|failure| match failure {
        Failure::NoRoom if is_full(new) => failed(Errno::NOSPC),
        Failure::NoRoom if file::may_reach(u64::MAX).is_err() => failed(Errno::FBIG),
        Failure::NoRoom => failed(Errno::NOMEM),
        _ => Cause::INCONSISTENT,
    })?;
    Ok(namespace)
}

fn is_full(file: &File) -> bool {
    fs::fstatvfs(file).is_ok_and(|it| it.f_blocks != 0 && it.f_bavail * it.f_frsize < 1 << 20)
}

fn ignore_unsupported(errno: Errno) -> crate::Result<()> {
    if matches!(errno, Errno::INVAL | Errno::NOSYS) { Ok(()) } else { Err(errno) }
}

/// The earlier release does not miss these files, so deleting them needs no undoing. One in an
/// overflow directory that this process cannot reach stays until that directory goes.
#[inline(never)]
fn delete_unused(files: &Files, unused: impl Iterator<Item = (Area, u64)>) -> crate::Result<()> {
    for (area, number) in unused {
        match files.within(area).remove("segment", number) {
            Err(errno) if errno != Errno::NOENT && area == Area::MAIN => return Err(errno),
            _ => {}
        }
    }
    Ok(())
}

/// Deletes the files by which format 1 knew that a process lived.
#[inline(never)]
fn delete_tokens(directory: &File) -> crate::Result<()> {
    file::each_name(directory, |name| match name.to_bytes().starts_with(b"token.") {
        true => fs::unlinkat(directory, name, AtFlags::empty()),
        false => Ok(()),
    })
}
