//! The calls that carry a process over an exec, and over the end of its main thread.

use crate::caller::Call;
use crate::process::ProcessId;
use crate::registry::Limit;
use crate::sys::file::File;
use crate::{Attempt, Done, sem};
use rustix::fd::BorrowedFd;

/// Comes before an exec. If the process has adjustments, or segments that may go with it, this returns
/// a descriptor for the new program to inherit, by which other PID namespaces see that it lives on.
pub fn announce(call: &mut Call) -> Attempt<Done<Option<File>>> {
    let (view, process) = (call.view, call.view.process(call.process())?);
    view.set_in_exec(call.process(), true)?;
    let is_followed = process.owner() != ProcessId::NOBODY
        && (Limit::ShmRmidForced.get(view) != 0 || sem::may_have_adjustments(call)?);
    let owner = view.process(process.owner())?;
    Ok(Done::with(if is_followed { owner.take_exec_lock(view).ok() } else { None }))
}

/// Follows an exec that failed.
pub fn retract(call: &mut Call) -> Attempt<Done<()>> {
    call.view.set_in_exec(call.process(), false).map(Done::with)
}

/// Makes the new program's record stand for the adjustments that it has inherited. Returns whether
/// `descriptor` is the one from [`announce`], and can now be closed.
pub fn complete(call: &mut Call, descriptor: BorrowedFd) -> Attempt<Done<bool>> {
    call.owner()?;
    let (view, id) = (call.view, call.process());
    Ok(Done::with(view.process(id)?.replaces_exec_lock(view, id, descriptor)))
}

/// Comes before the main thread ends alone, so that nobody takes its end for that of the process.
pub fn announce_leader_exit(call: &mut Call) -> Attempt<Done<()>> {
    call.view.stop_watching(call.process()).map(Done::with)
}
