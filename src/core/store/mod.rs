//! Finding and opening a namespace's files. What they hold is the business of the layers above.

mod cause;
mod files;
mod found;
pub mod location;

pub use cause::{Cause, failed_to};
pub use files::Files;
pub use found::Found;
