//! Making a call on behalf of the calling thread.
#![allow(unsafe_code)]

pub mod cancel;
pub mod process;
mod space;
mod thread;

pub use space::space;
pub use thread::{
    Cancellation, Scratch, call, call_at_once, cancel_thread, expect_asynchronous_cancellation,
    note_cancel_state, pending_child, scratch, traced, without_handlers,
};
