//! The secret name of the directory that holds a namespace's files.

use crate::sys::text::{Text, parse};
use core::fmt::Write;

const LENGTH: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket([u8; LENGTH]);

/// What a ticket says about the namespace that is asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Binding {
    /// It says nothing, and may be another namespace's.
    #[default]
    Loose,
    /// The namespace has this ticket, and no other namespace of that name will do.
    Existing,
    /// The namespace gets this ticket when it is created.
    Reserved,
}

/// What `SYSVSHIM_TICKET` says besides the ticket itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub binding: Binding,
    /// Who owned the state file when the ticket was issued. Somebody who has seen the ticket could
    /// otherwise build a namespace of their own at the path, once a cleaner has taken the real one.
    pub owner: Option<u32>,
    /// Whether the namespace was used because nobody named one.
    pub is_default: bool,
}

impl Ticket {
    pub fn random() -> crate::Result<Self> {
        let mut digits = [0; LENGTH];
        crate::sys::random::fill(&mut digits)?;
        Ok(Self(digits.map(|byte| b"0123456789abcdef"[usize::from(byte % 16)])))
    }

    pub fn parse(name: &[u8]) -> Option<Self> {
        name.try_into().ok().filter(|_| name.iter().all(u8::is_ascii_hexdigit)).map(Self)
    }

    /// The value of `SYSVSHIM_TICKET`, which is `TICKET.DIGEST,OWNER,default` at its longest. The
    /// mark before the digest gives the binding. The digest is of the namespace's name, and tells a
    /// child that has lost its namespace from one that named another.
    pub fn issued(&self, name: &[u8], terms: Terms) -> Text<{ LENGTH + 30 }> {
        let fnv = |sum: u32, &byte| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let (digest, mut text) = (name.iter().fold(0x811c_9dc5, fnv), Text::of(self));
        let _ = match terms.binding {
            Binding::Loose => return text,
            Binding::Existing => write!(text, ".{digest:08x}"),
            Binding::Reserved => write!(text, "+{digest:08x}"),
        };
        let _ = terms.owner.map(|owner| write!(text, ",{owner}"));
        text.push(if terms.is_default { b",default" } else { b"" });
        text
    }

    /// Reads what [`Self::issued`] wrote, in a process that asks for the namespace `name`.
    pub fn redeem(issued: &[u8], name: &[u8]) -> Option<(Self, Terms)> {
        let ticket = Self::parse(issued.split(|byte| b".+".contains(byte)).next()?)?;
        let owner = issued.split(|&byte| byte == b',').nth(1).and_then(parse);
        let is_default = issued.ends_with(b",default");
        let readings = [Binding::Existing, Binding::Reserved].map(|binding| Terms {
            binding,
            owner,
            is_default,
        });
        let terms = readings.into_iter().find(|&terms| *ticket.issued(name, terms) == *issued);
        Some((ticket, terms.unwrap_or_default()))
    }
}

impl core::ops::Deref for Ticket {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
