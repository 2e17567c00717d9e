//! Where a segment's bytes lie.
