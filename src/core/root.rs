//! The root of everything stored in a namespace.

use crate::namespace::{self, Caller, Lock, Shared, View, digest, shared};
use crate::proc::Drafts;
use crate::registry::{Limits, Registry};
use crate::{msg, sem, shm};

shared! {
    pub struct Root {
        pub limits: Limits,
        /// This lock also guards changes to the limits.
        pub settings: Lock<Drafts>,
        pub queues: Registry<msg::Queue>,
        pub sets: Registry<sem::Set>,
        pub segments: Registry<shm::Segment>,
        pub shm: shm::Common,
    }
}

/// The fingerprint of every stored structure. A namespace with another one is refused.
pub const LAYOUT: u64 =
    digest(&[namespace::LAYOUT, Root::LAYOUT, msg::LAYOUT, sem::LAYOUT, shm::LAYOUT]);

#[inline(always)]
pub fn root<'n>(view: &View<'n>) -> &'n Root {
    view.root()
}

/// Frees what is kept only for speed or by the dead. A call that ran out of space tries once more
/// after this. Whatever is locked is passed over.
#[cold]
pub fn reclaim(caller: &Caller) {
    let _ = caller.briefly(|| {
        let _ = shm::reap_dead(caller);
        msg::release_idle_rings(caller)?;
        for thread in caller.threads() {
            let thread = thread?;
            thread.if_vacant(caller, || thread.wait.clear(caller))?;
        }
        caller.trim_heap()
    });
}
