//! The fingerprint of every stored structure. A namespace with another one is refused.

use crate::memory::digest;
use crate::{msg, namespace, proc, sem, shm};

pub const LAYOUT: u64 =
    digest(&[namespace::LAYOUT, msg::LAYOUT, sem::LAYOUT, shm::LAYOUT, proc::LAYOUT]);
