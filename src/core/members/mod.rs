//! Who takes part in a namespace, and who has died.
//!
//! A *member* is an address space that has made a call: a process, until it execs or ends. Each of
//! its calling threads has a [`Slot`]. The slot of the first one, its *founder*, also describes the
//! member, and is kept until the member ends.
//!
//! There are three signs of life, from the fastest to the most general:
//!
//! | Sign | Says | Fails |
//! |---|---|---|
//! | A thread's robust word | that the thread has ended, with one load | without robust futexes; stays silent if the program broke its list |
//! | The member's pid | that the member has ended | in another PID namespace |
//! | The member's lease | either way | after `chroot`, or with no free descriptor |
//!
//! Unsure means alive. An [`Owner`] follows a process further, through exec.

mod claim;
mod exec;
mod lease;
mod life;
mod owner;
mod slot;
mod wait_slot;

pub(crate) use claim::{Arming, Claim, RESERVED};
pub(crate) use lease::Lease;
pub use life::Observer;
pub(crate) use life::Tick;
pub(crate) use owner::{Owner, SavedOwner};
pub(crate) use slot::{MemberId, Members, PER_PAGE, Slot, ThreadId};
pub(crate) use wait_slot::{Attention, Outcome, WaitSlot};
