//! How soon a removed object's ID is handed out again.

use std::collections::HashMap;

use serde::Serialize;

use super::history::{Slots, Step};
use super::id::{Kind, Mode, Outcome};

/// This many stale IDs of each kind are watched for, to keep long runs in bounded memory.
const WATCHED: usize = 1 << 18;

/// Creations of one kind, from an ID's removal up to the one that returns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Distance {
    pub creations: u64,
    /// False if no ID came back, and this is a full turn of the sequence at the pace observed.
    pub measured: bool,
}

/// Follows the outcomes of one side.
#[derive(Default)]
pub struct Observer {
    slots: Slots,
    kinds: [Numbering; Kind::ALL.len()],
}

#[derive(Default)]
struct Numbering {
    pace: Pace,
    /// How many creations there had been when each was removed.
    stale: HashMap<u32, u64>,
    shortest: Option<u64>,
}

/// How many creations it takes to advance the sequence.
#[derive(Default)]
pub struct Pace {
    creations: u64,
    sequence: u32,
    advances: u64,
    first_advance: u64,
    last_advance: u64,
}

impl Observer {
    pub fn see(&mut self, mode: Mode, step: Step, outcome: Outcome) {
        match step {
            Step::Create { kind, slot } => {
                self.slots.set(slot, kind, outcome.0);
                if let Some(id) = outcome.id() {
                    self.kinds[kind as usize].created(mode, id);
                }
            }
            Step::Remove { slot } if outcome == Outcome(0) => {
                let (kind, id) = self.slots.get(slot);
                self.kinds[kind as usize].removed(id as u32);
            }
            Step::Remove { .. } => {}
        }
    }

    pub fn kind_of(&self, slot: usize) -> Kind {
        self.slots.get(slot).0
    }

    /// The shortest distance seen, else the shortest in prospect.
    pub fn distance(&self, mode: Mode) -> Option<Distance> {
        let seen = self.kinds.iter().filter_map(|kind| kind.shortest).min();
        let projected = self.kinds.iter().filter_map(|kind| kind.pace.full_turn(mode)).min();
        Some(Distance { creations: seen.or(projected)?, measured: seen.is_some() })
    }
}

impl Numbering {
    fn created(&mut self, mode: Mode, id: u32) {
        self.pace.see(mode, id);
        if let Some(removed_at) = self.stale.remove(&id) {
            let distance = self.pace.creations - removed_at;
            self.shortest = Some(self.shortest.map_or(distance, |known| known.min(distance)));
        }
    }

    fn removed(&mut self, id: u32) {
        if self.stale.len() < WATCHED {
            self.stale.insert(id, self.pace.creations);
        }
    }
}

impl Pace {
    pub fn see(&mut self, mode: Mode, id: u32) {
        self.creations += 1;
        if mode.sequence(id) != self.sequence {
            self.sequence = mode.sequence(id);
            self.advances += 1;
            self.last_advance = self.creations;
            if self.advances == 1 {
                self.first_advance = self.creations;
            }
        }
    }

    /// Known once the sequence has advanced twice.
    pub fn full_turn(&self, mode: Mode) -> Option<u64> {
        let creations = self.last_advance - self.first_advance;
        (creations * u64::from(mode.sequences())).checked_div(self.advances.checked_sub(1)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn churned(objects: &[(Kind, i32)]) -> Option<Distance> {
        let mut observer = Observer::default();
        for &(kind, id) in objects {
            observer.see(Mode::Standard, Step::Create { kind, slot: 0 }, Outcome(id));
            observer.see(Mode::Standard, Step::Remove { slot: 0 }, Outcome(0));
        }
        observer.distance(Mode::Standard)
    }

    #[test]
    fn the_shortest_return_is_measured_in_creations_of_the_same_kind() {
        let queue = |id| (Kind::Msg, id);
        let objects = [queue(0), queue(1), queue(2), (Kind::Sem, 1), queue(1), queue(0)];
        assert_eq!(churned(&objects), Some(Distance { creations: 2, measured: true }));
    }

    #[test]
    fn a_distance_is_projected_only_from_a_whole_cycle() {
        let queues = [0, 1, 32768, 32769, 32770, 65536].map(|id| (Kind::Msg, id));
        assert_eq!(churned(&queues[..5]), None);
        assert_eq!(churned(&queues), Some(Distance { creations: 3 * 65_535, measured: false }));
    }
}
