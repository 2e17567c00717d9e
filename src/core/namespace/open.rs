//! Creating and opening a namespace. Nothing is written to one that is refused.
//!
//! Every user holds a shared lock on the state file through its mapping, which costs no descriptor
//! and ends with the process. Whoever gets the exclusive lock therefore knows that it is alone.

use super::{GRANULE, View, digest};
use crate::Errno;
use crate::memory::header::{FIXED_SIZE, Label};
use crate::memory::view::Windows;
use crate::store::location::{Absence, Request, STATE};
use crate::store::{Cause, Files, Found, failed_to};
use crate::sys::file::{self, File, Hold};
use crate::sys::process;
use crate::sys::time::{self, MILLISECOND};
use rustix::fs::{self, FileType, OFlags, Stat};
use rustix::mm::MapFlags;

type Result<T> = core::result::Result<T, Cause>;

pub struct Namespace {
    pub(crate) windows: Windows,
    pub files: Files,
    identity: u64,
}

fn identity(status: &Stat) -> u64 {
    digest(&[status.st_dev, status.st_ino])
}

/// Finds the namespace. One that it creates is stamped with `layout`.
pub fn find(request: &Request, layout: u64, absence: Absence) -> Result<Found> {
    Found::find(request, absence, |state| {
        write_empty(state, layout, request.extended == Some(true))
    })
}

impl Namespace {
    /// Maps the file and checks its header.
    pub fn map(
        found: &Found,
        request: &Request,
        layout: u64,
        sharing: MapFlags,
    ) -> Result<Namespace> {
        const TRUNCATED: Cause = Cause::Damaged("its state file is truncated");
        let status = || fs::fstat(&found.state).map_err(failed_to("look at its state file"));
        let first = status()?;
        let size = first.st_size as usize;
        if FileType::from_raw_mode(first.st_mode) != FileType::RegularFile {
            return Err(Cause::Foreign);
        }
        if size < size_of::<Label>() {
            return Err(TRUNCATED);
        }
        let map = |size| Windows::map(&found.state, size, sharing);
        let windows = match map(size.max(FIXED_SIZE)) {
            // A shared mapping can grow later. A private one cannot, as an alias would be shared.
            Err(_) if sharing == MapFlags::SHARED => map(FIXED_SIZE),
            windows => windows,
        };
        let namespace = Namespace {
            windows: windows.map_err(failed_to("map it"))?,
            files: found.files.clone(),
            identity: identity(&first),
        };
        let header = View::new(&namespace).header();
        header.label.verify(layout, request.extended)?;
        // The file is lengthened before the heap is, so a second look settles a race with growth.
        let end = header.heap.peek().end() as usize * GRANULE;
        if size < FIXED_SIZE || (end > size && end > status()?.st_size as usize) {
            return Err(TRUNCATED);
        }
        if end < FIXED_SIZE { Err(Cause::INCONSISTENT) } else { Ok(namespace) }
    }
}

fn write_empty(state: &File, layout: u64, is_extended: bool) -> crate::Result<()> {
    file::resize(state, FIXED_SIZE as u64)?;
    let namespace = Namespace {
        windows: Windows::map(state, FIXED_SIZE, MapFlags::SHARED)?,
        files: Files::default(),
        identity: identity(&fs::fstat(state)?),
    };
    let view = View::new(&namespace);
    view.back(0..FIXED_SIZE).or(Err(Errno::NOSPC))?;
    view.header().heap.peek().initialise();
    view.header().threads.initialise();
    view.header().label.initialise(layout, is_extended);
    namespace.record_world([process::boot(), process::pid_space(), namespace.identity]);
    Ok(())
}

impl Namespace {
    /// Opens the namespace for use. Fails with [`Cause::Busy`] after a short wait for others.
    pub fn open(request: &Request, layout: u64, absence: Absence) -> Result<Self> {
        let attempt = || {
            let found = find(request, layout, absence)?;
            let namespace = Self::map(&found, request, layout, MapFlags::SHARED)?;
            namespace.enter(&found).map(|()| namespace)
        };
        // Newcomers from one new PID namespace look like strangers to each other for a moment.
        for pause in [1, 1, 2, 4, 8, 16, 32] {
            match attempt() {
                Err(Cause::Busy | Cause::OtherPidNamespace) => time::nap(pause * MILLISECOND),
                result => return result,
            }
        }
        attempt()
    }

    fn world(&self) -> [&super::Field<u64>; 3] {
        let world = &View::new(self).header().world;
        [&world.boot, &world.pid_space, &world.file]
    }

    fn record_world(&self, here: [u64; 3]) {
        self.world().iter().zip(here).for_each(|(field, value)| field.put(value));
    }

    /// Joins the namespace's users. After a boot, a copy or another container, first buries theirs.
    fn enter(&self, found: &Found) -> Result<()> {
        let here = [process::boot(), process::pid_space(), self.identity];
        let recorded = || self.world().map(super::Field::get);
        let is_elsewhere = || {
            let differs =
                |at: usize| here[at] != 0 && recorded()[at] != 0 && here[at] != recorded()[at];
            differs(0) || differs(2) || (differs(1) && process::pid_space_is_real())
        };
        // Without /proc a boot goes unseen, so every chance to be alone is taken.
        if (recorded() != here || here.contains(&0)) && found.try_lock(Hold::Exclusive)? {
            let view = View::new(self);
            view.bury_all_threads().or(Err(Cause::INCONSISTENT))?;
            if is_elsewhere() {
                view.header().world.era.put(view.header().world.era.get().wrapping_add(1));
            }
            self.record_world(here);
        }
        if is_elsewhere() {
            return Err(Cause::OtherPidNamespace);
        }
        let is_removed = || fs::fstat(&found.state).is_ok_and(|status| status.st_nlink == 0);
        if !found.try_lock(Hold::Shared)? || is_elsewhere() || is_removed() {
            return Err(Cause::Busy);
        }
        Ok(())
    }

    /// Refuses a forked child that was born into a new PID namespace.
    pub fn admit_child(&self) -> crate::Result<()> {
        let (theirs, ours) = (View::new(self).header().world.pid_space.get(), process::pid_space());
        if theirs != 0 && ours != 0 && theirs != ours && process::pid_space_is_real() {
            return Err(self.files.report(Cause::OtherPidNamespace));
        }
        Ok(())
    }

    pub(crate) fn reopen(&self) -> crate::Result<File> {
        let state =
            file::open(self.files.path().join(STATE).as_c_str(), OFlags::RDWR).and_then(|state| {
                if identity(&fs::fstat(&state)?) == self.identity {
                    Ok(state)
                } else {
                    Err(Errno::NOENT)
                }
            });
        state.map_err(|errno| self.files.report_file(errno)).or(Err(Errno::NOMEM))
    }

    /// Makes the state file at least `size` bytes long.
    pub(crate) fn lengthen(&self, size: usize) -> crate::Result<()> {
        let state = self.reopen()?;
        let is_long_enough = fs::fstat(&state).is_ok_and(|status| status.st_size as usize >= size);
        if is_long_enough {
            Ok(())
        } else {
            file::resize(&state, size as u64).or(Err(Errno::NOMEM))
        }
    }
}
