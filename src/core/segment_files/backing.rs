//! One segment's record of where its bytes are.
//!
//! A place is recorded before anything is made there, and forgotten only after that is deleted. So
//! a kill strands nothing, and whoever next locks the segment carries on.
//!
//! A file of the store is erased and used again if nothing maps it any more. A raw `clone` or
//! `mremap` makes mappings that we never hear of, so the kernel is asked: the first attachment pins
//! a `flock`, as does every copy of its mapping. A file that is attached a second time is not used
//! again, since the kernel keeps a file's locks in a plain list.

use super::kernel;
use super::places::{FILE, Place, create_file, erase_file, with_files};
use super::pool::Pool;
use super::source::Source;
use crate::caller::Call;
use crate::journal::Field;
use crate::memory::{View, shared, word};
use crate::store::{Area, Cause};
use crate::sys::abi::IpcPerm;
use crate::sys::file::{self, File, Hold, Space};
use crate::transaction::{Held, Transaction};
use crate::{Attempt, Errno, Failure, Result};
use rustix::fs::OFlags;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    /// Nothing has been made.
    Absent,
    /// Something may have been made, which is of no use.
    Unfit,
    /// The file has the right length, and is one hole.
    Spare,
    /// The bytes are ready, and have never been mapped.
    Blank,
    /// Every mapping of the file pins its lock.
    Pinned,
    /// Anything may map the bytes.
    Mapped,
}

word!(Stage as AtomicU32, |it| it as u64, |bits| {
    use Stage::*;
    [Absent, Unfit, Spare, Blank, Pinned, Mapped][(bits as usize).min(5)]
});

shared! {
    /// Its segment's lock guards it. `place` changes under the pool's lock too.
    pub struct Backing {
        /// This tells it from the others in its place.
        pub(super) number: Field<u64>,
        pub(super) length: Field<u64>,
        pub(super) place: Field<Place>,
        pub(super) stage: Field<Stage>,
        /// Whether room is set aside for all of it, as it is unless `SHM_NORESERVE` is given.
        pub(super) is_reserved: Field<bool>,
        /// Whether its file has storage for every page, instead of a mere entry in the accounts.
        pub(super) is_allocated: Field<bool>,
        /// For a segment in the kernel, these are its ID there and the IPC namespace of that ID.
        pub(super) kernel_id: Field<u32>,
        pub(super) ipc_space: Field<u32>,
    }
}

impl Backing {
    /// Describes a new segment, which has no place yet.
    pub fn initialise(&self, tx: &Transaction, length: u64, is_reserved: bool) {
        tx.initialise(&self.length, length);
        tx.initialise(&self.is_reserved, is_reserved);
    }

    /// Takes over a file of an older format, in a namespace that nobody else uses yet.
    pub fn restore(
        &self,
        tx: &Transaction,
        area: Area,
        number: u64,
        has_file: bool,
    ) -> Attempt<()> {
        let accounts = Pool::of(tx.view()).accounts.unlocked();
        tx.set(&accounts.last_number, accounts.last_number.get().max(number))?;
        if has_file {
            tx.initialise(&self.number, number);
            tx.initialise(&self.place, Place::File(area));
            tx.initialise(&self.stage, Stage::Mapped);
        }
        tx.set(&accounts.reserved, accounts.reserved.get().wrapping_add(self.reservation()))
    }

    pub fn length(&self) -> u64 {
        self.length.get()
    }

    pub fn place(&self) -> Place {
        self.place.get()
    }

    /// The bytes of the store that are set aside for it.
    pub(super) fn reservation(&self) -> u64 {
        if self.place() == Place::STORE && self.is_reserved.get() { self.length() } else { 0 }
    }

    /// Whether it can be opened. A sparse file of the store is made only then.
    #[inline]
    pub fn is_placed(&self) -> bool {
        self.stage.get() >= Stage::Blank
            || (self.place() == Place::STORE && !self.is_allocated.get())
    }

    pub(super) fn advance(&self, call: &mut Call, held: Held, stage: Stage) -> Attempt<()> {
        call.begin(held).publish([self.stage.change(|_| stage)]).map(drop)
    }

    /// Makes its file, or readies the spare that it was given.
    pub(super) fn make_file(
        &self,
        call: &mut Call,
        held: Held,
        area: Area,
    ) -> Attempt<Result<File>> {
        let (view, number, length) = (call.view, self.number.get(), self.length());
        let open = || view.files().open(FILE, number, OFlags::RDWR).ok();
        let spare = (self.stage.get() == Stage::Spare).then(open).flatten();
        let is_spare = spare.is_some();
        if !is_spare {
            self.advance(call, held, Stage::Unfit)?;
        }
        let file = spare.map_or_else(|| with_files(view, area, |it| create_file(it, number)), Ok);
        Ok(file.and_then(|file| match self.is_allocated.get() {
            true => file::allocate(&file, length).map(|()| file),
            false if is_spare => Ok(file),
            false => file::resize(&file, length).map(|()| file),
        }))
    }

    /// Opens the bytes of a placed segment. `may_pin` says that the caller maps this very descriptor.
    #[inline]
    pub fn open(
        &self,
        call: &mut Call,
        held: Held,
        mode: OFlags,
        may_pin: bool,
    ) -> Attempt<Source> {
        let (view, stage) = (call.view, self.stage.get());
        let source = if stage >= Stage::Blank {
            self.reach(view, mode)
        } else {
            let made = self.make_file(call, held, Area::MAIN)?;
            made.and_then(|it| {
                if mode == OFlags::RDWR { Ok(Source::File(it)) } else { self.reach(view, mode) }
            })
        };
        let source = source.map_err(|errno| self.unusable(view, errno))?;
        if stage != Stage::Mapped {
            let is_first = stage <= Stage::Blank && self.place() == Place::STORE;
            let is_pinned = is_first
                && may_pin
                && !view.loses_locks()
                && matches!(&source, Source::File(it) if file::try_lock(it, Hold::Shared) == Ok(true));
            self.advance(call, held, if is_pinned { Stage::Pinned } else { Stage::Mapped })?;
        }
        Ok(source)
    }

    /// Opens the bytes for a moment, without recording that. `None` means that there are none yet.
    pub fn peek(&self, view: View) -> core::result::Result<Option<Source>, Cause> {
        let source = (self.stage.get() >= Stage::Blank).then(|| self.reach(view, OFlags::RDONLY));
        source.transpose().map_err(|errno| self.place().cause(errno))
    }

    #[inline]
    fn reach(&self, view: View, mode: OFlags) -> Result<Source> {
        match self.place() {
            Place::File(area) => {
                with_files(view, area, |it| it.open(FILE, self.number.get(), mode))
                    .map(Source::File)
            }
            Place::Kernel => self.kernel_id(view).map(Source::Kernel).ok_or(Errno::NOENT),
            Place::Nowhere => Err(Errno::NOENT),
        }
    }

    /// The kernel's ID for it, if that means the same segment to this process.
    #[inline(never)]
    fn kernel_id(&self, view: View) -> Option<i32> {
        let id = self.kernel_id.get() as i32;
        let is_removed_one =
            || kernel::is_removed_one(id, self.ipc_space.get().into(), self.length());
        (kernel::find(view, self.number.get()) == Some(id) || is_removed_one()).then_some(id)
    }

    #[cold]
    fn unusable(&self, view: View, errno: Errno) -> Failure {
        if matches!(errno, Errno::NOSPC | Errno::DQUOT | Errno::FBIG) {
            // `shmat` knows no `ENOSPC`.
            view.files().report(Cause::System("create a segment's file", errno));
            return Failure::NoRoom;
        }
        view.files().report(self.place().cause(errno)).into()
    }

    /// Deletes the bytes, and gives their room back.
    #[inline]
    pub fn release(&self, call: &mut Call, held: Held) -> Attempt<()> {
        if self.place() == Place::Nowhere { Ok(()) } else { self.leave_place(call, held) }
    }

    fn leave_place(&self, call: &mut Call, held: Held) -> Attempt<()> {
        let (view, pool) = (call.view, Pool::of(call.view));
        let (place, number, length) = (self.place(), self.number.get(), self.length());
        let is_erased = place == Place::STORE
            && pool.accounts.unlocked().vacancy().is_some()
            && match self.stage.get() {
                Stage::Spare if !self.is_allocated.get() => true,
                Stage::Blank | Stage::Pinned => erase_file(view.files(), number, length),
                _ => false,
            };
        let as_spare = is_erased.then(|| pool.accounts.lock(call)).transpose()?;
        let (accounts, is_spare, is_left) = match as_spare.filter(|it| it.vacancy().is_some()) {
            Some(accounts) => (accounts, true, false),
            None => {
                let is_deleted = self.stage.get() == Stage::Absent || place.delete(view, number);
                self.advance(call, held, if is_deleted { Stage::Absent } else { Stage::Unfit })?;
                (pool.accounts.lock(call)?, false, !is_deleted)
            }
        };
        let mut tx = call.begin(accounts.held());
        if let Some(spare) = accounts.vacancy().filter(|_| is_spare) {
            tx.set(&spare.number, number)?;
            tx.set(&spare.length, length)?;
        }
        match is_left.then(|| accounts.leave_over(&mut tx, place, number)) {
            // With no room to note it, the file stays until the namespace goes.
            None | Some(Ok(()) | Err(Failure::NoRoom)) => {}
            Some(Err(failure)) => return Err(failure),
        }
        tx.set(&accounts.reserved, accounts.reserved.get().wrapping_sub(self.reservation()))?;
        tx.set(&self.stage, Stage::Absent)?;
        tx.set(&self.place, Place::Nowhere).map(|()| tx.commit())
    }

    /// Passes `IPC_RMID` on to the kernel, which then frees the memory however its last user ends.
    #[inline]
    pub fn note_removal(&self, view: View) {
        if self.place() == Place::Kernel {
            Place::Kernel.delete(view, self.number.get());
        }
    }

    /// Passes `IPC_SET` on to the kernel, which checks every attachment of its own segments.
    pub fn set_permissions(&self, view: View, new: &IpcPerm) -> Result<()> {
        self.in_kernel(view, |id| kernel::set_permissions(id, new))
    }

    /// `SHM_LOCK` or `SHM_UNLOCK`. Bytes on a disk cannot be locked, since they are written to it.
    pub fn set_locked(&self, view: View, pins: bool) -> Result<()> {
        let is_on_disk = match self.place() {
            Place::Kernel => false,
            Place::Nowhere | Place::STORE => view.files().space().is_ok_and(|it| !it.is_memory),
            Place::File(_) => true,
        };
        if pins && is_on_disk {
            return Err(view.files().report(Cause::NotLockable));
        }
        self.in_kernel(view, |id| {
            kernel::command(id, if pins { libc::SHM_LOCK } else { libc::SHM_UNLOCK })
        })
    }

    fn in_kernel(&self, view: View, change: impl FnOnce(i32) -> Result<()>) -> Result<()> {
        if self.place() != Place::Kernel || !self.is_placed() {
            return Ok(());
        }
        change(self.kernel_id(view).ok_or_else(|| view.files().report(Cause::KernelOutOfReach))?)
    }

    /// Whether it lies on a file system that is mounted `noexec`.
    pub fn forbids_execution(&self, view: View) -> bool {
        let forbids = |space: Space| !space.is_executable;
        matches!(self.place(), Place::File(area) if view.files().within(area).space().is_ok_and(forbids))
    }

    /// How many of its bytes have been touched, in whole pages. Zero if this process cannot tell.
    pub fn resident(&self, view: View) -> u64 {
        match self.place() {
            Place::File(area) if !self.is_allocated.get() => self.occupied(view, area),
            _ => self
                .peek(view)
                .ok()
                .flatten()
                .and_then(|it| it.touched(self.length()).ok())
                .unwrap_or(0),
        }
    }

    /// How much of its reservation the store no longer counts as free.
    pub fn reservation_used(&self, view: View) -> u64 {
        match self.reservation() {
            0 => 0,
            reservation => self.occupied(view, Area::MAIN).min(reservation),
        }
    }

    fn occupied(&self, view: View, area: Area) -> u64 {
        let status = || with_files(view, area, |it| it.status(FILE, self.number.get())).ok();
        (self.stage.get() >= Stage::Blank)
            .then(status)
            .flatten()
            .map_or(0, |it| it.st_blocks as u64 * 512)
    }
}
