//! The calls that carry a process over an exec.

use crate::caller::Call;
use crate::registry::Limit;
use crate::sys::file::File;
use crate::{Attempt, Done, sem};
use rustix::fd::BorrowedFd;

/// Comes before an exec. If the process has adjustments, or segments that may go with it, returns a
/// descriptor for the new program to inherit, by which other PID namespaces see that it lives on.
pub fn announce(call: &mut Call) -> Attempt<Done<Option<File>>> {
    let (view, description) = (call.view, call.view.description(call.member())?);
    description.set_in_exec(true);
    let is_followed = description.is_identified()
        && (Limit::ShmRmidForced.get(view) != 0 || sem::may_have_adjustments(call)?);
    Ok(Done::with(if is_followed { description.take_exec_lock(view).ok() } else { None }))
}

/// Follows an exec that failed.
pub fn retract(call: &mut Call) -> Attempt<Done<()>> {
    call.view.description(call.member())?.set_in_exec(false);
    Ok(Done::with(()))
}

/// Makes the new program's calling thread the witness of the adjustments that it has inherited.
/// Returns whether `descriptor` is the one from [`announce`], and can now be closed.
pub fn complete(call: &mut Call, descriptor: BorrowedFd) -> Attempt<Done<bool>> {
    call.identify()?;
    Ok(Done::with(call.view.description(call.member())?.replaces_exec_lock(call.view, descriptor)))
}
