//! The /proc files that the namespace stands in for.

mod descriptors;
mod open;
mod paths;
mod status;
mod streams;

table!(descriptors, open, status);
