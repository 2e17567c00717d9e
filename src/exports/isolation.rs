//! The fresh namespaces that threads of this process have got by `CLONE_NEWIPC`.
//!
//! Only one thread moves, or a vfork child that shares our memory. So each of these notes the
//! kernel's new namespace, and a thread asks the kernel which one it is in.
#![allow(unsafe_code)]

use crate::config::{self, GROUP, NAMESPACE, TICKET};
use crate::connection::Connection;
use core::ffi::CStr;
use core::iter::successors;
use core::ptr::{from_ref, null_mut};
use core::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use sysvshim_core::Result;
use sysvshim_core::store::location::Terms;
use sysvshim_core::store::unshared::{Departure, own_ipc_space};
use sysvshim_core::store::{Binding, Request, failed_to};
use sysvshim_core::sys::counted::Counted;
use sysvshim_core::sys::text::Text;

#[derive(Default)]
pub struct Isolation {
    pub request: Request,
    pub connection: Connection,
    /// The kernel's namespaces before and after. Zero means unknown.
    left: u64,
    entered: u64,
    /// The entries that a child's environment needs, each ending in a NUL.
    entries: Text<1100>,
    earlier: AtomicPtr<Self>,
}

static LATEST: AtomicPtr<Isolation> = AtomicPtr::new(null_mut());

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

/// What the calling thread's namespace is asked for by.
pub fn request() -> &'static Request {
    current().map_or(&config::get().request, |it| &it.request)
}

/// Gives the calling thread a fresh namespace, now that the kernel has.
pub fn enter(departure: Departure) -> Result<()> {
    let start = &config::get().request;
    let fill = |new: &mut Isolation| {
        (new.left, new.entered) = (departure.ipc_space, own_ipc_space());
        departure.arrive(start, new.entered, &mut new.request)?;
        let name = &new.request.name;
        let terms = Terms { binding: Binding::Reserved, ..Terms::default() };
        let ticket = new.request.ticket.unwrap_or_default().issued(name, terms);
        for (variable, value) in [(NAMESPACE, &name[..]), (TICKET, &ticket), (GROUP, b"")] {
            new.entries.push(variable.as_bytes()).push(b"=").push(value).push(b"\0");
        }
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

impl Isolation {
    /// The `NAME=value` that takes the place of an inherited one.
    pub fn entry(&'static self, name: &str) -> Option<&'static CStr> {
        let entries = self.entries.split_inclusive(|&byte| byte == 0);
        let mut entries = entries.flat_map(CStr::from_bytes_with_nul);
        entries.find(|entry| crate::clib::environment::value_of(entry, name).is_some())
    }
}
