//! What the process has of one namespace. It has several only after `CLONE_NEWIPC`.
#![allow(unsafe_code)]

use crate::config;
use crate::room::Room;
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::{AcqRel, Release};
use once_cell::race::OnceRef;
use sysvshim_core::store::{Absence, Cause, Request};
use sysvshim_core::sys::futex::nap;
use sysvshim_core::sys::time::MICROSECOND;
use sysvshim_core::{Attempt, Failure, LAYOUT, Membership, Namespace, migration};

pub struct Connection {
    /// It lies in a page that a fork wipes.
    pub membership: OnceRef<'static, Membership>,
    namespace: OnceRef<'static, Namespace>,
    room: Room<Namespace>,
    /// A pid rather than a flag, since a child may be forked while its parent is opening.
    opener: AtomicI32,
}

impl Connection {
    pub const fn new() -> Self {
        Self {
            membership: OnceRef::new(),
            namespace: OnceRef::new(),
            room: Room::new(),
            opener: AtomicI32::new(0),
        }
    }

    /// `None` until a call has opened it.
    pub fn namespace(&self) -> Option<&'static Namespace> {
        self.namespace.get()
    }

    /// Opens it for the process `pid`, and runs `prepare` before any thread can use it.
    pub fn open(
        &'static self,
        request: &Request,
        pid: i32,
        prepare: fn(),
    ) -> Attempt<&'static Namespace> {
        if self.opener.swap(pid, AcqRel) == pid {
            nap(100 * MICROSECOND);
            return Err(Failure::Restart);
        }
        let keep = |namespace| {
            prepare();
            // SAFETY: `opener` admits one thread at a time, and none after one has succeeded.
            self.namespace.get_or_init(|| unsafe { self.room.fill(namespace) })
        };
        let open = || Namespace::open_then(request, LAYOUT, Absence::Create, keep);
        config::get().fault.map_or_else(open, Err).map_err(|cause| {
            let cause = migration::remedy(cause, request);
            self.opener.store(0, Release);
            if cause == Cause::Busy { Failure::Restart } else { cause.report(&request.name).into() }
        })
    }
}

impl Default for Connection {
    fn default() -> Self {
        Self::new()
    }
}
