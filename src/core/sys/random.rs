//! Random bytes from the kernel.

use super::file;
use super::trap::surviving_traps;
use crate::Result;
use rustix::rand::{GetRandomFlags, getrandom};

/// Fills a buffer of at most 256 bytes. Linux has `getrandom` only from 3.17 on.
pub fn fill(buffer: &mut [u8]) -> Result<()> {
    match surviving_traps(|| getrandom(&mut *buffer, GetRandomFlags::NONBLOCK)) {
        Ok(_) => Ok(()),
        Err(_) => file::read(c"/dev/urandom", buffer).map(drop),
    }
}
