//! Making a call on behalf of the calling thread.
#![allow(unsafe_code)]

pub mod cancel;
pub mod process;
mod thread;

pub use thread::{Cancellation, call};
