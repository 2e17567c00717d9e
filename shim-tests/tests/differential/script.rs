//! A case as the kernel played it: concrete turns, each with all that came of it.

use crate::process::Silence;
use crate::protocol::{Call, Outcome};
use crate::world::World;

/// Processes are numbered in the order of their birth.
pub type Actor = usize;

pub struct Turn {
    pub actor: Actor,
    pub action: Action,
    /// The sleepers to look at afterwards. Whoever is still blocked then was not woken.
    pub watched: Vec<Actor>,
}

pub enum Action {
    /// A batch that cannot block for long.
    Calls(Vec<Call>),
    MayBlock(Call),
    Fork,
    Exec {
        bare: bool,
    },
    Exit,
    /// The actor gets `SIGKILL`.
    Kill,
    /// The actor gets this signal.
    Signal(i32),
    /// Nothing but a look at the sleepers.
    Rest,
}

impl Action {
    pub fn calls(&self) -> &[Call] {
        match self {
            Self::Calls(calls) => calls,
            Self::MayBlock(call) => std::slice::from_ref(call),
            _ => &[],
        }
    }
}

/// A turn yields one `Returned` or `Sleeps` for each of its calls, then the rest.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Returned(Outcome),
    Sleeps,
    Woke(Actor, Outcome),
    Silence(Silence),
}

#[derive(Default)]
pub struct Script {
    pub turns: Vec<(Turn, Vec<Event>)>,
}

pub struct Difference {
    /// Ends with the turn that went differently.
    pub script: Script,
    /// What that turn yielded the second time.
    pub events: Vec<Event>,
}

impl Script {
    pub fn replay(mut self, mut world: World) -> Result<Self, Difference> {
        for (number, (turn, expected)) in self.turns.iter().enumerate() {
            let events = world.take(turn, expected);
            if events != *expected {
                self.turns.truncate(number + 1);
                return Err(Difference { script: self, events });
            }
        }
        Ok(self)
    }
}
