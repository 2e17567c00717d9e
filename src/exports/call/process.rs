//! What the library knows about its process: the open namespace, and when caches went stale.

use crate::config;
use crate::room::Room;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};
use once_cell::race::OnceRef;
use sysvshim_core::store::{Absence, Cause, Request};
use sysvshim_core::sys::arch::page_size;
use sysvshim_core::sys::counted::Counted;
use sysvshim_core::sys::futex::nap;
use sysvshim_core::sys::process::{Pid, PidSpace};
use sysvshim_core::sys::time::MICROSECOND;
use sysvshim_core::{Attempt, Failure, LAYOUT, Membership, Namespace};

/// A page that the kernel zeroes in the child of any kind of fork.
#[repr(align(4096))]
struct Wiped {
    epoch: AtomicU64,
    membership: Membership,
}

static WIPED: Wiped = Wiped { epoch: AtomicU64::new(0), membership: Membership::new() };
/// The pid of this process once it has made a call, and until then that of an ancestor.
static PID: AtomicU64 = AtomicU64::new(0);
static NAMESPACE: OnceRef<Namespace> = OnceRef::new();
/// The namespace as it was found before the process changed its uid.
static REMEMBERED: OnceRef<Request> = OnceRef::new();

/// Changes whenever what a thread has cached may be wrong. The upper half tells this process from
/// its ancestors, and is zero until its first call. The lower half counts changes of credentials.
#[derive(Clone, Copy, PartialEq)]
pub struct Epoch(pub u64);

impl Epoch {
    #[inline(always)]
    pub fn current() -> Self {
        Self(WIPED.epoch.load(Acquire))
    }

    pub fn process(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

pub fn credentials_changed() {
    WIPED.epoch.fetch_add(1, AcqRel);
}

pub fn pid() -> Pid {
    let bits = PID.load(Acquire);
    Pid { number: bits as i32, space: PidSpace((bits >> 32) as u32) }
}

pub fn membership() -> &'static Membership {
    &WIPED.membership
}

/// Whether this very process has made a call. A vfork child sees its parent's memory.
pub fn is_member() -> bool {
    Epoch::current().process() != 0 && pid().number == rustix::process::getpid().as_raw_pid()
}

/// For old kernels and qemu-user, which copy the wiped page, and the parent's lease with it.
pub fn forked() {
    if NAMESPACE.get().is_some() && Epoch::current().0 != 0 {
        WIPED.epoch.store(0, Release);
        if let Some(page) = WIPED.membership.reset() {
            // SAFETY: it is the page that pins the lease, to which nothing refers, or a hole.
            let _ = unsafe { rustix::mm::munmap(page as _, page_size()) };
        }
    }
}

pub fn open_namespace() -> Option<&'static Namespace> {
    NAMESPACE.get()
}

/// Readies the process for calls: at its first one, and at a forked child's first.
pub fn begin() -> Attempt<(&'static Namespace, Epoch)> {
    static PROCESSES: AtomicU32 = AtomicU32::new(0);
    let (inherited, epoch) = (NAMESPACE.get(), Epoch::current());
    let namespace = inherited.map_or_else(open, Ok)?;
    if epoch.process() == 0 {
        let own = if inherited.is_some() { pid().of_descendant() } else { Pid::own() };
        PID.store(u64::from(own.space.0) << 32 | own.number as u64, Release);
        let fresh = u64::from(PROCESSES.fetch_add(1, AcqRel) + 1) << 32;
        let _ = WIPED
            .epoch
            .fetch_update(AcqRel, Acquire, |now| (Epoch(now).process() == 0).then_some(fresh));
    }
    Ok((namespace, Epoch::current()))
}

fn open() -> Attempt<&'static Namespace> {
    static ROOM: Room<Namespace> = Room::new();
    // A pid rather than a flag, since a child may be forked while its parent is opening.
    static OPENER: AtomicI32 = AtomicI32::new(0);
    let pid = rustix::process::getpid().as_raw_pid();
    if OPENER.swap(pid, AcqRel) == pid {
        nap(100 * MICROSECOND);
        return Err(Failure::Restart);
    }
    let config = config::get();
    let request = REMEMBERED.get().unwrap_or(&config.request);
    let opened =
        config.fault.map_or_else(|| Namespace::open(request, LAYOUT, Absence::Create), Err);
    let namespace = opened.map_err(|cause| {
        OPENER.store(0, Release);
        if cause == Cause::Busy { Failure::Restart } else { cause.report(&request.name).into() }
    })?;
    // SAFETY: the page holds nothing but `WIPED`, for which all zeroes is a value.
    let _ = unsafe {
        rustix::mm::madvise(
            &raw const WIPED as _,
            size_of::<Wiped>(),
            rustix::mm::Advice::LinuxWipeOnFork,
        )
    };
    crate::signals::catch_faults();
    // SAFETY: `OPENER` admits one thread at a time, and none after one has succeeded.
    Ok(NAMESPACE.get_or_init(|| unsafe { ROOM.fill(namespace) }))
}

/// Notes the ticket of an existing namespace, which the process cannot learn once it has another
/// uid. This opens and creates nothing.
pub fn remember_namespace() {
    let request = &config::get().request;
    if NAMESPACE.get().is_none() && request.ticket.is_none() {
        let _ = REMEMBERED.get_or_try_init(|| request.with_ticket().map(Counted::leak));
    }
}
