//! What an ID is made of.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use syscalls::Errno;

/// Each mechanism numbers its objects on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Msg,
    Sem,
    Shm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Standard,
    Extended,
}

/// What a call returned: an ID, zero for a removal, or a negated errno.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Outcome(pub i32);

impl Kind {
    pub const ALL: [Self; 3] = [Self::Msg, Self::Sem, Self::Shm];

    /// How the names of its calls begin.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Msg => "msg",
            Self::Sem => "sem",
            Self::Shm => "shm",
        }
    }
}

impl Mode {
    pub const fn index_bits(self) -> u32 {
        match self {
            Self::Standard => 15,
            Self::Extended => 24,
        }
    }

    pub const fn table_size(self) -> u32 {
        1 << self.index_bits()
    }

    /// How many values the sequence takes before it wraps.
    pub const fn sequences(self) -> u32 {
        i32::MAX as u32 >> self.index_bits()
    }

    /// The fewest indexes that allocation cycles through.
    pub const fn minimum_cycle(self) -> u32 {
        match self {
            Self::Standard => 64,
            Self::Extended => 4096,
        }
    }

    pub const fn index(self, id: u32) -> u32 {
        id % self.table_size()
    }

    pub const fn sequence(self, id: u32) -> u32 {
        id >> self.index_bits()
    }
}

impl Outcome {
    pub fn id(self) -> Option<u32> {
        self.0.try_into().ok()
    }
}

impl Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id() {
            Some(id) => id.fmt(formatter),
            None => formatter.write_str(Errno::new(-self.0).name().unwrap_or("an unknown error")),
        }
    }
}
