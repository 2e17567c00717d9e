//! What the library knows about its process: its namespaces, and when caches went stale.

use crate::connection::Connection;
use crate::isolation;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use sysvshim_core::store::location::published::Publisher;
use sysvshim_core::sys::arch::{PageAligned, page_size};
use sysvshim_core::sys::counted::Counted;
use sysvshim_core::sys::process::{Pid, PidSpace};
use sysvshim_core::{Attempt, Failure, Membership, Namespace};

/// A page that the kernel zeroes in the child of any kind of fork.
struct Wiped {
    epoch: AtomicU64,
    membership: Membership,
}

static WIPED: PageAligned<Wiped> =
    PageAligned(Wiped { epoch: AtomicU64::new(0), membership: Membership::new() });
/// The pid of this process once it has made a call, and until then that of an ancestor.
static PID: AtomicU64 = AtomicU64::new(0);
/// The namespace that the environment names.
static FIRST: Connection = Connection::new();
static HAS_CHANGED_USER: AtomicBool = AtomicBool::new(false);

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

/// Writes to the wiped page before it is read, so that it takes one page fault rather than two.
pub fn expect_calls() {
    credentials_changed();
}

pub fn credentials_changed() {
    WIPED.epoch.fetch_add(1, AcqRel);
}

pub fn pid() -> Pid {
    let bits = PID.load(Acquire);
    Pid { number: bits as i32, space: PidSpace((bits >> 32) as u32) }
}

/// Whether this very process has made a call. A vfork child sees its parent's memory.
pub fn is_member() -> bool {
    Epoch::current().process() != 0 && pid().number == rustix::process::getpid().as_raw_pid()
}

/// For old kernels and qemu-user, which copy wiped pages, and the parent's leases with them.
pub fn forked() {
    if has_called() && Epoch::current().0 != 0 {
        WIPED.epoch.store(0, Release);
        for page in connections().filter_map(|it| it.membership.get()?.reset()) {
            // SAFETY: it is the page that pins a lease, to which nothing refers, or a hole.
            let _ = unsafe { rustix::mm::munmap(page as _, page_size()) };
        }
    }
}

/// Whether this process, or an ancestor since its exec, has opened a namespace.
fn has_called() -> bool {
    PID.load(Acquire) != 0
}

/// The calling thread's.
#[inline]
pub fn connection() -> &'static Connection {
    isolation::current().map_or(&FIRST, |it| &it.connection)
}

pub fn connections() -> impl Iterator<Item = &'static Connection> {
    isolation::all().map(|it| &it.connection).chain([&FIRST])
}

pub fn open_namespace() -> Option<&'static Namespace> {
    connection().namespace()
}

/// Readies the process for calls: at its first one, and at a forked child's first.
#[inline(never)]
pub fn begin() -> Attempt<(&'static Namespace, &'static Membership, Epoch)> {
    static PROCESSES: AtomicU32 = AtomicU32::new(0);
    let (connection, request, epoch) = match (isolation::current(), Epoch::current()) {
        (Some(it), epoch) => (&it.connection, &it.request, epoch),
        (None, epoch) => (&FIRST, isolation::first_request(), epoch),
    };
    let own = match epoch.process() {
        0 if has_called() => pid().of_descendant(),
        0 => Pid::own(),
        _ => pid(),
    };
    let open = || connection.open(request, own.number, prepare);
    let namespace = connection.namespace().map_or_else(open, Ok)?;
    let membership = connection.membership.get_or_try_init(|| new_membership(connection))?;
    if epoch.process() == 0 {
        PID.store(u64::from(own.space.0) << 32 | own.number as u64, Release);
        let fresh = u64::from(PROCESSES.fetch_add(1, AcqRel) + 1) << 32;
        let _ = WIPED
            .epoch
            .fetch_update(AcqRel, Acquire, |now| (Epoch(now).process() == 0).then_some(fresh));
        note_guest();
    }
    Ok((namespace, membership, Epoch::current()))
}

fn prepare() {
    // SAFETY: the page holds nothing but `WIPED`, for which all zeroes is a value.
    unsafe { wipe_on_fork(&*WIPED) };
    crate::signals::catch_faults();
}

fn new_membership(connection: &Connection) -> Attempt<&'static Membership> {
    if ptr::eq(connection, &FIRST) {
        return Ok(&WIPED.membership);
    }
    let membership = Counted::<Membership>::build(|_| ()).or(Err(Failure::NoRoom))?.0.leak();
    // SAFETY: it has its page to itself, has no owner left to count, and all zeroes is a value.
    unsafe { wipe_on_fork(membership) };
    Ok(membership)
}

/// # Safety
/// All that is in the value's page must be fit to be zeroed.
unsafe fn wipe_on_fork<T>(value: &'static T) {
    let page = ptr::from_ref(value).cast_mut().map_addr(|address| address & !(page_size() - 1));
    // SAFETY: passed on to the caller.
    let _ = unsafe { rustix::mm::madvise(page.cast(), 1, rustix::mm::Advice::LinuxWipeOnFork) };
}

/// Lets a user's own programs be told that root has started one as that user. Root's processes, and
/// those on other namespaces, make no system call for this.
pub fn note_guest() {
    // SAFETY: it only reads the vector that the kernel passed.
    let may_be_guest =
        HAS_CHANGED_USER.load(Acquire) || unsafe { libc::getauxval(libc::AT_EUID) } != 0;
    let publisher = FIRST.namespace().and_then(|it| Publisher::at(it.files().directory()));
    publisher.filter(|_| may_be_guest).inspect(|it| it.note_guest());
}

pub fn user_changed() {
    HAS_CHANGED_USER.store(true, Release);
    note_guest();
}
