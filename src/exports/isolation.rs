//! Which namespace a thread is on, where the environment no longer says enough.
//!
//! `CLONE_NEWIPC` and `setns` move one thread, or a vfork child that shares our memory. So each move
//! notes the kernel's new namespace, and a thread asks the kernel which one it is in.
//!
//! A process that is about to change its user *pins* the namespace that it started on. It then does
//! what `sysvshim run` would have done: it creates the namespace, and keeps its path and its ticket.
#![allow(unsafe_code)]

use crate::clib::environment::value_of;
use crate::config::{self, GROUP, NAMESPACE, TICKET};
use crate::connection::Connection;
use core::ffi::CStr;
use core::iter::successors;
use core::ptr::{from_ref, null_mut};
use core::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use once_cell::race::OnceRef;
use rustix::fs::{Access, access};
use sysvshim_core::store::location::ENTERED;
use sysvshim_core::store::unshared::{Departure, own_ipc_space};
use sysvshim_core::store::{Absence, Binding, Cause, Files, Request, failed_to};
use sysvshim_core::sys::counted::Counted;
use sysvshim_core::sys::identity::may_change_user;
use sysvshim_core::sys::text::Text;
use sysvshim_core::{LAYOUT, Namespace, Result, migration};

#[derive(Default)]
pub struct Isolation {
    pub request: Request,
    pub connection: Connection,
    /// The kernel's namespaces before and after the move. Zero means unknown.
    left: u64,
    entered: u64,
    entries: Entries,
    earlier: AtomicPtr<Self>,
}

/// The entries that put a child on a namespace, each ending in a NUL.
#[derive(Default)]
struct Entries(Text<1100>);

#[derive(Default)]
struct Pinned {
    request: Option<Counted<Request>>,
    entries: Entries,
}

static LATEST: AtomicPtr<Isolation> = AtomicPtr::new(null_mut());
static PINNED: OnceRef<Pinned> = OnceRef::new();

/// The latest first.
pub fn all() -> impl Iterator<Item = &'static Isolation> + Clone {
    // SAFETY: a link is null or points to a value that is never freed.
    let follow = |link: &AtomicPtr<Isolation>| unsafe { link.load(SeqCst).as_ref() };
    successors(follow(&LATEST), move |it| follow(&it.earlier))
}

/// The calling thread's, unless it is in the namespace that the process started on.
#[inline]
pub fn current() -> Option<&'static Isolation> {
    let latest = all().next()?;
    let own = own_ipc_space();
    let has_stayed = own != 0 && all().any(|it| it.left == own);
    all().find(|it| it.entered == own).or((!has_stayed).then_some(latest))
}

/// What the namespace that the process started on is asked for by.
pub fn first_request() -> &'static Request {
    PINNED.get().and_then(|it| it.request.as_deref()).unwrap_or(&config::get().request)
}

/// What the calling thread's namespace is asked for by.
pub fn request() -> &'static Request {
    current().map_or_else(first_request, |it| &it.request)
}

/// Whether `name` stands for a namespace that this process is on, or has been on.
pub fn is_own(name: &[u8]) -> bool {
    let first = [&config::get().request, first_request()];
    all().map(|it| &it.request).chain(first).any(|request| *request.name == *name)
}

/// The `NAME=value` that takes the place of an inherited one in the calling thread's children.
pub fn entry(name: &str) -> Option<&'static CStr> {
    let Entries(text) = current().map(|it| &it.entries).or(PINNED.get().map(|it| &it.entries))?;
    let entries = text.split_inclusive(|&byte| byte == 0);
    entries.flat_map(CStr::from_bytes_with_nul).find(|entry| value_of(entry, name).is_some())
}

/// Gives the calling thread a fresh namespace, now that the kernel has.
pub fn enter(departure: Departure) -> Result<()> {
    let start = &config::get().request;
    record(departure.ipc_space, |entered, request| departure.arrive(start, entered, request))
}

/// Follows a `setns` that may have taken the calling thread out of the kernel's namespace `left`.
/// Nothing tells which objects the processes on the other side use, so unless this process has been
/// there before, its calls fail from now on.
pub fn joined(left: u64, was_asked_for: bool) -> Result<()> {
    let own = own_ipc_space();
    let is_known = own == left || all().any(|it| [it.left, it.entered].contains(&own));
    let has_moved = if own == 0 || left == 0 { was_asked_for } else { !is_known };
    if !has_moved {
        return Ok(());
    }
    record(left, |_, request| {
        request.name.push(ENTERED);
        Ok(())
    })
}

type Outcome = core::result::Result<(), Cause>;

fn record(left: u64, choose: impl FnOnce(u64, &mut Request) -> Outcome) -> Result<()> {
    let fill = |new: &mut Isolation| {
        (new.left, new.entered) = (left, own_ipc_space());
        choose(new.entered, &mut new.request)?;
        new.entries.name(&new.request).add(GROUP, b"");
        Ok(())
    };
    let built = Counted::build(fill).map_err(failed_to("note its name"));
    let built = built.and_then(|(new, filled)| filled.map(|()| new.leak()));
    let new = built.map_err(|cause| cause.report(b"for CLONE_NEWIPC"))?;
    let _ = LATEST.fetch_update(SeqCst, SeqCst, |latest| {
        new.earlier.store(latest, SeqCst);
        Some(from_ref(new).cast_mut())
    });
    Ok(())
}

/// Does what the process, or a program that it starts, cannot do once it has another uid. The
/// machine's default namespace needs none of this, and its ticket must not reach other users.
#[cold]
#[inline(never)]
pub fn pin() {
    if !config::get().is_dormant && !request().may_mean_machines() && may_change_user() {
        pin_now();
    }
}

/// Pins a namespace that is under `TMPDIR`, as on Android, for a child that is given another.
pub fn pin_unless_given(temporary: Option<&[u8]>) {
    let request = request();
    let is_kept = request.temporary.is_empty() || temporary == Some(&request.temporary);
    let lacks_usual =
        || [c"/dev/shm", c"/tmp"].iter().all(|&it| access(it, Access::WRITE_OK).is_err());
    if !is_kept && request.ticket.is_none() && lacks_usual() {
        pin_now();
    }
}

#[cold]
#[inline(never)]
fn pin_now() {
    let (config, request) = (config::get(), request());
    with_files(Absence::Create, &|files| {
        // This also opens the way for other users, which a ticket from `run` may still need.
        let pinned = request.pinned_to(files).ok()?;
        if request.binding == Binding::Loose {
            let fill = |new: &mut Pinned| {
                let request = new.request.insert(pinned);
                // The ticket would admit the children's user to all that is in the namespace.
                if config.is_preloaded {
                    new.entries.name(request);
                }
            };
            let _ = PINNED.set(Counted::build(fill).ok()?.0.leak());
        }
        Some(())
    });
}

/// Calls `f` with the files of the calling thread's namespace, without making it a member.
pub fn with_files<R>(absence: Absence, f: &dyn Fn(&Files) -> Option<R>) -> Option<R> {
    let request = request();
    let visit = |namespace: Namespace| f(namespace.files());
    let open = || match config::get().fault {
        Some(fault) => Err(fault),
        None => Namespace::open_then(request, LAYOUT, absence, visit),
    };
    let retry = |cause| match migration::remedy(cause, request) {
        Cause::Busy => open(),
        cause => Err(cause),
    };
    open().or_else(retry).ok()?
}

impl Entries {
    fn name(&mut self, request: &Request) -> &mut Self {
        self.add(NAMESPACE, &request.name);
        // An empty ticket would let the child leave the shim.
        if request.ticket.is_some() { self.add(TICKET, &request.issued()) } else { self }
    }

    fn add(&mut self, variable: &str, value: &[u8]) -> &mut Self {
        self.0.push(variable.as_bytes()).push(b"=").push(value).push(b"\0");
        self
    }
}
