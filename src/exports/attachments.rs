//! Changing the table of attachments without making a call.
//!
//! A process often detaches or exits in a sandbox that allows little more than `munmap`, as sshd's
//! children do. Even joining a namespace or reading new credentials would be fatal there. So these
//! paths use only the table and the shared counts.
#![allow(unsafe_code)]

use crate::call::process::{self, Epoch};
use crate::call::{Cancellation, call, space, without_handlers};
use sysvshim_core::sys::counted::Counted;
use sysvshim_core::sys::identity::Identity;
use sysvshim_core::{Done, Errno, Gate, Result, View};

/// `shmdt`.
///
/// # Safety
/// Nothing may refer any more to the attachment that was made at `address`.
#[inline]
pub unsafe fn detach(address: usize) -> Result<()> {
    if space().is_empty() {
        return Err(Errno::INVAL);
    }
    // SAFETY: passed on to the caller.
    edit(|| unsafe { space().detach(address) })?
}

/// Runs `change` on the table, and then destroys the removed segments that it has left unused. If
/// this fails, `change` has not run.
#[inline]
pub fn edit<R: Copy>(change: impl FnOnce() -> R) -> Result<R> {
    // A child that no fork handler has run in still has its parent's table.
    if Epoch::current().process() == 0 || space().owner() != process::pid() {
        adopt()?;
    }
    let result = without_handlers(change)?;
    if space().needs_tidying() {
        tidy();
    }
    Ok(result)
}

/// A process that cannot open the namespace's directory could not delete a file either, and may be
/// in a sandbox that kills for trying. It leaves the work to the next call of another process.
#[cold]
fn tidy() {
    if process::open_namespace().is_some_and(|it| it.files().open_main().is_ok()) {
        let _ = call(Cancellation::NoPoint, |call| space().tidy(call));
    }
}

/// Makes a forked child count the attachments that it has inherited.
#[cold]
pub fn adopt() -> Result<()> {
    let current = call(Cancellation::NoPoint, |call| {
        space().ensure_own(call).map(|()| Done::with(call.view))
    })?;
    adopt_from_others(current)
}

/// Does so in the namespaces other than `current`. Joining takes much stack, so this has a frame of
/// its own.
#[inline(never)]
fn adopt_from_others(current: View) -> Result<()> {
    without_handlers(|| {
        for connection in process::connections() {
            if let Some((namespace, membership)) =
                connection.namespace().zip(connection.membership.get())
                && !core::ptr::eq(namespace.files(), current.files())
                && space().has_any_of(namespace.view())
                && let Ok((gate, ())) = Counted::<Gate>::build(|_| ())
            {
                let identity = Identity::own(process::pid());
                let Ok(caller) =
                    namespace.join(membership, gate.leak(), identity.pid.space, &identity)
                else {
                    continue;
                };
                // The slot must last as long as the thread, which has its robust word armed.
                let caller = core::mem::ManuallyDrop::new(caller);
                let _ = caller.attempt(|call| space().count_in_former_namespace(call));
            }
        }
    })
}
