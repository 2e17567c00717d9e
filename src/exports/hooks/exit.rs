//! A process that exits in good order frees the memory of removed segments that only it has.
//! Nothing depends on this: after a kill or an exec, the next process's first call does the same.

use crate::attachments;
use crate::call::space;
use libc::c_int;

hooks! {
    fn _exit[libc::SYS_exit_group] | _Exit(status: c_int) -> () = |next| {
        announce();
        next.call();
    };
}

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = postpone;

/// Other objects' destructors come after ours, and may use the segments.
extern "C" fn postpone() {
    if !space().is_empty() {
        crate::clib::after_destructors(announce);
    }
}

extern "C" fn announce() {
    // A vfork child sees its parent's table.
    if !space().is_empty() && space().owner().number == rustix::process::getpid().as_raw_pid() {
        let _ = attachments::edit(|| space().announce_exit());
    }
}
