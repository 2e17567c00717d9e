//! What an address space keeps of a segment that it has attached, and how it changes the count.
//!
//! Lowering a count takes no lock and no system call, so that `shmdt` and `exit` work in any
//! sandbox. What is left to do afterwards is [tidying](Reference::tidy), which anybody may do later.

use super::control::enter;
use super::holding::{FEW_HOLDINGS, Holding};
use super::lifetime::{LockedSegment, check_removed, is_removal_forced};
use super::segment::Segment;
use crate::caller::Call;
use crate::memory::{Offset, View, Word};
use crate::process::{PendingChild, ProcessId};
use crate::registry::{Access, Id, Object};
use crate::segment_files::Source;
use crate::sys::arch::page_size;
use crate::sys::process::Pid;
use crate::{Attempt, Errno, Failure, Result, refuse};
use rustix::fs::OFlags;
use rustix::mm::ProtFlags;

/// What `shmat` asks for.
#[derive(Clone, Copy)]
pub struct Admission<'a> {
    pub protection: ProtFlags,
    /// The attachment must not wrap around the address space if it starts here.
    pub start: usize,
    /// Whether the calling process maps the segment itself, as a supervisor does not.
    pub is_for_caller: bool,
    /// If the segment with this serial must move to be executed, this makes the caller's earlier
    /// attachments show its new place.
    pub remap: &'a dyn Fn(u64, &Source) -> Result<()>,
}

/// A holding, with the process whose it is.
#[derive(Clone, Copy)]
pub struct Share {
    holding: Option<Offset<Holding>>,
    process: ProcessId,
}

impl Share {
    const NONE: Self = Self { holding: None, process: ProcessId::NOBODY };

    fn of(view: View, holding: &Holding) -> Self {
        Self { holding: view.link(holding), process: holding.process.get() }
    }

    /// Others free the holdings of a process that they have taken for dead.
    #[inline]
    fn holding(self, view: View<'_>) -> Option<&Holding> {
        view.get(self.holding.filter(|_| view.is_recorded(self.process))?).ok()
    }
}

/// One unit of a segment's `shm_nattch`.
#[derive(Clone, Copy)]
pub struct Reference {
    segment: Option<Offset<Segment>>,
    pub serial: u64,
    /// Where it is counted, if it is.
    own: Share,
    /// Where it is counted for the child of the latest fork.
    heir: Share,
}

impl Reference {
    pub const WORDS: usize = 5;

    pub fn pack(&self) -> [u64; Self::WORDS] {
        let Self { segment, serial, own, heir } = *self;
        let holdings = own.holding.pack() << 32 | heir.holding.pack();
        [segment.pack(), serial, holdings, own.process.pack(), heir.process.pack()]
    }

    pub fn unpack([segment, serial, holdings, own, heir]: [u64; Self::WORDS]) -> Self {
        let share =
            |holding, id| Share { holding: Word::unpack(holding), process: Word::unpack(id) };
        let (own, heir) = (share(holdings >> 32, own), share(holdings, heir));
        Self { segment: Word::unpack(segment), serial, own, heir }
    }

    /// Counts an attachment that is about to be made. Returns what to map, and its length.
    pub fn take(call: &mut Call, id: Id, admission: Admission) -> Attempt<(Self, Source, usize)> {
        check_removed(call, 1)?;
        let (view, locked) = (call.view, enter(call, id)?);
        let (segment, has) = (locked.segment, |flag| admission.protection.contains(flag));
        let wanted = |flag, access| if has(flag) { access } else { Access::NONE };
        let access =
            wanted(ProtFlags::WRITE, Access::WRITE) | wanted(ProtFlags::EXEC, Access::EXECUTE);
        segment.header.check(call, Access::READ | access)?;
        if admission.start.checked_add(segment.size.get() as usize).is_none() {
            return refuse(Errno::INVAL);
        }
        let mode = if has(ProtFlags::WRITE) { OFlags::RDWR } else { OFlags::RDONLY };
        if has(ProtFlags::EXEC) {
            locked.move_for_execution(call, |it| (admission.remap)(segment.serial.get(), it))?;
        }
        let source = locked.open(call, mode, admission.is_for_caller)?;
        let holding = locked.count_caller(call)?;
        let own = Share::of(view, holding);
        // Those who died earlier must leave their stamps before the caller does.
        if segment.holdings.unlocked().get() != own.holding || holding.next().get().is_some() {
            let _ = locked.bury_dead(call);
        }
        let reference = Self {
            segment: view.link(segment),
            serial: segment.serial.get(),
            own,
            heir: Share::NONE,
        };
        Ok((reference, source, (segment.pages() as usize).saturating_mul(page_size())))
    }

    pub fn is_counted(&self) -> bool {
        self.own.holding.is_some()
    }

    /// The same attachment in a process that has not counted it.
    #[must_use]
    pub fn uncounted(self) -> Self {
        Self { own: Share::NONE, ..self }
    }

    /// Its segment, which exists for as long as the reference is counted.
    #[inline]
    fn segment<'n>(&self, view: View<'n>) -> Option<&'n Segment> {
        self.own.holding(view).and(view.get(self.segment?).ok())
    }

    pub fn is_removed(&self, view: View) -> bool {
        self.segment(view).is_some_and(Segment::is_removed)
    }

    pub fn forbids_execution(&self, view: View) -> bool {
        self.segment(view).is_some_and(|it| it.backing().forbids_execution(view))
    }

    /// Counts a copy of the reference.
    pub fn duplicate(&self, view: View) {
        self.own.holding(view).inspect(|holding| holding.add(1));
    }

    /// Takes the reference out of the count. Returns whether it needs to be [tidied](Self::tidy).
    pub fn release(&self, view: View) -> bool {
        let segment = self.segment.and_then(|it| view.get(it).ok());
        let Some((segment, holding)) = segment.zip(self.own.holding(view)) else {
            return self.is_counted();
        };
        holding.add(-1);
        // The list may change under this walk. Whoever changes it has the lock, and so decides
        // about the segment too.
        let mut is_held = false;
        for other in view.walk(segment.holdings.unlocked(), Holding::next).take(FEW_HOLDINGS) {
            match other {
                Ok(other) if other.count.load() == 0 => {}
                Ok(other) if other.is_surely_running(view) => is_held = true,
                _ => return true,
            }
        }
        let may_end = segment.is_removed() || is_removal_forced(view);
        may_end && !is_held
    }

    pub fn stamp_attach(&self, view: View, pid: Pid) {
        self.segment(view).inspect(|segment| segment.stamp_attach(pid));
    }

    pub fn stamp_detach(&self, view: View, pid: Pid) {
        self.segment(view).inspect(|segment| segment.stamp_detach(pid));
    }

    /// The pid of the process that holds it.
    pub fn holder(&self, view: View) -> Option<Pid> {
        self.own.holding(view).map(|holding| holding.pid(view))
    }

    /// Locks its segment, if that still exists.
    fn lock<'n>(&self, call: &Call<'n>) -> Attempt<Option<LockedSegment<'n>>> {
        let segment = call.view.get(self.segment.ok_or(Failure::Damaged)?)?;
        LockedSegment::lock(call, segment, |_| segment.serial.get() == self.serial)
    }

    /// Moves its segment off a `noexec` file system. Returns whether it did.
    pub fn move_for_execution(
        &self,
        call: &mut Call,
        remap: impl FnOnce(&Source) -> Result<()>,
    ) -> Attempt<bool> {
        self.lock(call)?.map_or(Ok(false), |locked| locked.move_for_execution(call, remap))
    }

    /// Follows a release. It frees the holdings that have ended, and destroys an unused segment.
    pub fn tidy(&self, call: &mut Call) -> Attempt<()> {
        let Some(locked) = self.lock(call)? else { return Ok(()) };
        locked.bury_dead(call)?;
        // The stamps of those who died earlier must not be the last.
        if self.is_counted() {
            locked.segment.stamp_detach(call.identity.pid);
        }
        locked.destroy_if_unused(call).map(drop)
    }

    /// Counts the attachment for a child that is about to be forked, and returns a reference that
    /// says so. Linux stamps that as an attachment by the parent.
    pub fn bequeath(self, call: &mut Call, child: PendingChild) -> Attempt<Option<Self>> {
        let Some(locked) = self.lock(call)? else { return Ok(None) };
        locked.bury_dead(call)?;
        let heir = Share::of(call.view, locked.add_holding(call, child.id(), Pid::default())?);
        locked.segment.stamp_attach(call.identity.pid);
        Ok(Some(Self { heir, ..self }))
    }

    /// Counts a reference that a child has found in its memory, and gives it to `record`. That
    /// returns false if the attachment has ended meanwhile. Returns whether this used up one of the
    /// holdings that the parent made.
    pub fn inherit(self, call: &mut Call, record: impl FnOnce(Self) -> bool) -> Attempt<bool> {
        let (view, pid) = (call.view, call.identity.pid);
        let left = self.heir.holding(view).filter(|_| self.heir.process == call.process());
        let is_claimed = left.is_some_and(|holding| holding.pid.replace(Pid::default(), pid));
        let own = match is_claimed {
            true => self.heir,
            false => match self.lock(call)? {
                Some(locked) => Share::of(view, locked.count_caller(call)?),
                None => return Ok(false),
            },
        };
        let counted = Self { own, heir: Share::NONE, ..self };
        if !record(counted) {
            counted.release(view);
        }
        Ok(is_claimed)
    }

    /// Ends the holdings that the caller's parent made for attachments which it has not inherited.
    pub fn renounce_unclaimed(call: &mut Call) -> Attempt<()> {
        for found in Segment::registry(call.view).iter(call.view) {
            let Some(locked) = LockedSegment::lock(call, found?.0, |_| true)? else { continue };
            for holding in locked.holdings(call.view) {
                let holding = holding?;
                if holding.process.get() == call.process() && !holding.is_claimed() {
                    holding.count.store(0);
                }
            }
        }
        Ok(())
    }
}
