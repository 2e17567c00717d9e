//! The secret name of the directory that holds a namespace's files.

use crate::sys::text::Text;
use rustix::rand::{GetRandomFlags, getrandom};

const LENGTH: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket([u8; LENGTH]);

impl Ticket {
    pub fn random() -> crate::Result<Self> {
        let mut digits = [0; LENGTH];
        getrandom(&mut digits[..], GetRandomFlags::empty())?;
        Ok(Self(digits.map(|byte| b"0123456789abcdef"[usize::from(byte % 16)])))
    }

    pub fn parse(name: &[u8]) -> Option<Self> {
        name.try_into().ok().filter(|_| name.iter().all(u8::is_ascii_hexdigit)).map(Self)
    }

    /// The value of `SYSVSHIM_TICKET`: the ticket, a dot, and a digest of the namespace's name.
    /// The digest tells a child that has lost its namespace from one that has named another.
    pub fn issued_for(&self, name: &[u8]) -> Text<{ LENGTH + 10 }> {
        let fnv = |sum: u32, &byte| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let (digest, mut text) = (name.iter().fold(0x811c_9dc5, fnv), Text::of(self));
        let _ = core::fmt::write(&mut text, format_args!(".{digest:08x}"));
        text
    }
}

impl core::ops::Deref for Ticket {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
