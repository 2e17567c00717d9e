//! The /proc files that the namespace stands in for.

mod descriptors;
pub mod open;
mod paths;
