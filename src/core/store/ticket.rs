//! The secret name of the directory that holds a namespace's files.

use crate::sys::text::Text;
use core::fmt::Write;
use rustix::rand::{GetRandomFlags, getrandom};

const LENGTH: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket([u8; LENGTH]);

/// What a ticket says about the namespace that is asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Binding {
    /// Nothing. It may be another namespace's.
    #[default]
    Loose,
    /// It has this ticket, and no other namespace of that name will do.
    Existing,
    /// It gets this ticket when it is created.
    Reserved,
}

impl Ticket {
    pub fn random() -> crate::Result<Self> {
        let mut digits = [0; LENGTH];
        getrandom(&mut digits[..], GetRandomFlags::empty())?;
        Ok(Self(digits.map(|byte| b"0123456789abcdef"[usize::from(byte % 16)])))
    }

    pub fn parse(name: &[u8]) -> Option<Self> {
        name.try_into().ok().filter(|_| name.iter().all(u8::is_ascii_hexdigit)).map(Self)
    }

    /// The value of `SYSVSHIM_TICKET`: the ticket, a mark for the binding, and a digest of the
    /// namespace's name. That tells a child that has lost its namespace from one that named
    /// another.
    pub fn issued(&self, name: &[u8], binding: Binding) -> Text<{ LENGTH + 10 }> {
        let fnv = |sum: u32, &byte| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let (digest, mut text) = (name.iter().fold(0x811c_9dc5, fnv), Text::of(self));
        let _ = match binding {
            Binding::Loose => Ok(()),
            Binding::Existing => write!(text, ".{digest:08x}"),
            Binding::Reserved => write!(text, "+{digest:08x}"),
        };
        text
    }

    /// Reads what [`Self::issued`] wrote, in a process that asks for the namespace `name`.
    pub fn redeem(issued: &[u8], name: &[u8]) -> Option<(Self, Binding)> {
        let ticket = Self::parse(issued.split(|byte| b".+".contains(byte)).next()?)?;
        let mut bindings = [Binding::Existing, Binding::Reserved].into_iter();
        Some((ticket, bindings.find(|&it| *ticket.issued(name, it) == *issued).unwrap_or_default()))
    }
}

impl core::ops::Deref for Ticket {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
