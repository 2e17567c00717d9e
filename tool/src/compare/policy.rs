//! Simulations of the allocation policies that Linux had, or weighed, before today's.

use std::collections::BTreeSet;

use super::history::{History, Slots, Step};
use super::id::{Kind, Mode};
use super::reuse::Pace;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// The lowest free index. Every creation advances the sequence.
    Eager,
    /// The lowest free index. The sequence advances when the index fails to rise.
    Conserving,
    /// The next free index in the whole table, with the sequence conserved.
    WholeTable,
}

/// One mechanism's objects under a policy.
struct Table {
    policy: Policy,
    mode: Mode,
    used: Vec<bool>,
    /// No index below this is free, or for `WholeTable`, worth trying before the table's end.
    cursor: u32,
    last: Option<u32>,
    sequence: u32,
}

impl Policy {
    pub const ALL: [Self; 3] = [Self::Eager, Self::Conserving, Self::WholeTable];

    pub fn description(self) -> &'static str {
        match self {
            Self::Eager => "lowest free index, new sequence every time",
            Self::Conserving => "lowest free index, sequence conserved",
            Self::WholeTable => "cycling over the whole table",
        }
    }

    /// The IDs that a history's first objects of one kind would get.
    pub fn ids(self, mode: Mode, history: &History, wanted: Kind, count: usize) -> Vec<u32> {
        let (mut table, mut slots) = (Table::new(self, mode), Slots::default());
        let mut live = BTreeSet::new();
        let ids = history.steps().filter_map(|step| match step {
            Step::Create { kind, slot } => {
                let id = if kind == wanted { table.create() } else { None };
                slots.set(slot, kind, id.map_or(-1, |id| id as i32));
                live.extend(id);
                id
            }
            Step::Remove { slot } => {
                let id = live.take(&(slots.get(slot).1 as u32))?;
                table.remove(id);
                None
            }
        });
        ids.take(count).collect()
    }

    /// The reuse distance of one object churned beside others that stay.
    pub fn distance(self, mode: Mode, population: u32) -> Option<u64> {
        let (mut table, mut pace) = (Table::new(self, mode), Pace::default());
        for _ in 0..population {
            table.create()?;
        }
        while pace.full_turn(mode).is_none() {
            let id = table.create()?;
            pace.see(mode, id);
            table.remove(id);
        }
        pace.full_turn(mode)
    }
}

impl Table {
    fn new(policy: Policy, mode: Mode) -> Self {
        let used = vec![false; mode.table_size() as usize];
        Self { policy, mode, used, cursor: 0, last: None, sequence: 0 }
    }

    fn create(&mut self) -> Option<u32> {
        let mut candidates = (self.cursor..self.mode.table_size()).chain(0..self.cursor);
        let index = candidates.find(|&index| !self.used[index as usize])?;
        self.used[index as usize] = true;
        self.cursor = index + 1;
        let last = self.last.replace(index);
        if last.is_some_and(|last| index <= last || self.policy == Policy::Eager) {
            self.sequence = (self.sequence + 1) % self.mode.sequences();
        }
        Some(self.sequence << self.mode.index_bits() | index)
    }

    fn remove(&mut self, id: u32) {
        let index = self.mode.index(id);
        self.used[index as usize] = false;
        if self.policy != Policy::WholeTable {
            self.cursor = self.cursor.min(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_policy_numbers_two_lasting_queues_and_a_churned_one_in_its_own_way() {
        let history = History::steady(2, Some(2));
        let ids = Policy::ALL.map(|policy| policy.ids(Mode::Standard, &history, Kind::Msg, 9));
        assert_eq!(ids, [[0, 32769, 65538, 98306], [0, 1, 2, 32770], [0, 1, 2, 3]]);
    }

    #[test]
    fn an_id_returns_after_a_turn_of_the_sequence_for_each_index_in_play() {
        let distances = Policy::ALL.map(|policy| policy.distance(Mode::Standard, 768).unwrap());
        assert_eq!(distances, [65_535, 65_535, 32_000 * 65_535]);
    }
}
