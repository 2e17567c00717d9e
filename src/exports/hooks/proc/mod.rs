//! The /proc files that the namespace stands in for.

table! {
    mod descriptors;
    mod open;
    mod status;
}

mod paths;
mod streams;
