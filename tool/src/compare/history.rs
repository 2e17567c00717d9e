//! Histories of creations and removals. Both sides and the judge each unfold the same one.

use std::iter;

use serde::{Deserialize, Serialize};

use super::id::{Kind, Mode};

/// Linux's default limit on queues, and the shim's.
pub const DEFAULT_LIMIT: u32 = 32_000;

/// The random history's population wanders between nothing and this, across the point where the
/// cycle starts to widen in either mode.
const RANDOM_POPULATION: usize = 12_000;

/// A slot remembers an object's ID for a later removal, like a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Create { kind: Kind, slot: usize },
    Remove { slot: usize },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Statement {
    Once(Step),
    Repeat(u64, Vec<Statement>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct History {
    pub name: String,
    /// How many objects stay while one more is churned, if that is the history's shape.
    pub population: Option<u32>,
    /// A limit on queues above the default.
    pub limit: Option<u32>,
    plot: Plot,
}

#[derive(Clone, Serialize, Deserialize)]
enum Plot {
    Written(Vec<Statement>),
    Random { seed: u64, length: u64 },
}

const CREATE: Statement = Statement::Once(Step::Create { kind: Kind::Msg, slot: 0 });
const REMOVE: Statement = Statement::Once(Step::Remove { slot: 0 });

impl History {
    /// One queue, created and removed until its first ID should have come back.
    pub fn churn(mode: Mode, rounds: Option<u64>) -> Self {
        let full_turn = u64::from(mode.minimum_cycle() * (mode.sequences() + 1));
        Self { name: "churn".into(), ..Self::steady(0, rounds.or(Some(full_turn))) }
    }

    /// One queue churned beside others that stay, by default for a few turns of the index.
    pub fn steady(population: u32, rounds: Option<u64>) -> Self {
        let rounds = rounds.unwrap_or(2 * u64::from(population) + 20_000);
        let statements = vec![
            Statement::Repeat(population.into(), vec![CREATE]),
            Statement::Repeat(rounds, vec![CREATE, REMOVE]),
        ];
        Self { population: Some(population), ..Self::written("steady".into(), statements) }
    }

    /// Fills up to the limit, is refused once, and churns the one place that it then frees.
    pub fn full(limit: u32, rounds: Option<u64>) -> Self {
        let refused = Statement::Once(Step::Create { kind: Kind::Msg, slot: 1 });
        let statements = vec![
            Statement::Repeat(limit.into(), vec![CREATE]),
            refused,
            REMOVE,
            Statement::Repeat(rounds.unwrap_or(70_000), vec![CREATE, REMOVE]),
        ];
        Self {
            population: Some(limit - 1),
            limit: (limit > DEFAULT_LIMIT).then_some(limit),
            ..Self::written("full".into(), statements)
        }
    }

    pub fn random(seed: u64, rounds: Option<u64>) -> Self {
        let plot = Plot::Random { seed, length: rounds.unwrap_or(100_000).saturating_mul(2) };
        Self { name: format!("random, seed {seed}"), population: None, limit: None, plot }
    }

    pub fn written(name: String, statements: Vec<Statement>) -> Self {
        Self { name, population: None, limit: None, plot: Plot::Written(statements) }
    }

    pub fn length(&self) -> u64 {
        match &self.plot {
            Plot::Written(statements) => length(statements),
            Plot::Random { length, .. } => *length,
        }
    }

    pub fn steps(&self) -> Box<dyn Iterator<Item = Step> + '_> {
        match &self.plot {
            Plot::Written(statements) => Box::new(unfold(statements)),
            Plot::Random { seed, length } => Box::new(wander(*seed).take(*length as usize)),
        }
    }
}

pub fn length(statements: &[Statement]) -> u64 {
    let lengths = statements.iter().map(|statement| match statement {
        Statement::Once(_) => 1,
        Statement::Repeat(times, body) => times.saturating_mul(length(body)),
    });
    lengths.fold(0, u64::saturating_add)
}

fn unfold(statements: &[Statement]) -> impl Iterator<Item = Step> {
    // For each open loop: its body, what remains of this pass, and the passes to come.
    let mut loops = vec![(statements, statements.iter(), 0)];
    iter::from_fn(move || {
        loop {
            let (body, rest, passes) = loops.last_mut()?;
            match rest.next() {
                Some(Statement::Once(step)) => return Some(*step),
                Some(Statement::Repeat(times, body)) => loops.push((body, [].iter(), *times)),
                None if *passes > 0 => (*rest, *passes) = (body.iter(), *passes - 1),
                None => drop(loops.pop()),
            }
        }
    })
}

/// Objects of all kinds, removed in any order, while the population heads for one random size
/// after another.
fn wander(seed: u64) -> impl Iterator<Item = Step> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut live, mut free, mut goal) = (Vec::new(), Vec::new(), 0);
    iter::repeat_with(move || {
        if live.len() == goal {
            goal = random.usize(..=RANDOM_POPULATION) >> random.u32(..8);
        }
        let creations_in_four = if live.len() < goal { 3 } else { 1 };
        if live.is_empty() || random.u32(..4) < creations_in_four {
            let slot = free.pop().unwrap_or(live.len());
            live.push(slot);
            Step::Create { kind: Kind::ALL[random.usize(..Kind::ALL.len())], slot }
        } else {
            let slot = live.swap_remove(random.usize(..live.len()));
            free.push(slot);
            Step::Remove { slot }
        }
    })
}

/// What each slot's last creation returned.
#[derive(Default)]
pub struct Slots(Vec<(Kind, i32)>);

impl Slots {
    /// A slot that nothing was created in holds an ID that no object has.
    const EMPTY: (Kind, i32) = (Kind::Msg, -1);

    pub fn set(&mut self, slot: usize, kind: Kind, id: i32) {
        if slot >= self.0.len() {
            self.0.resize(slot + 1, Self::EMPTY);
        }
        self.0[slot] = (kind, id);
    }

    pub fn get(&self, slot: usize) -> (Kind, i32) {
        self.0.get(slot).copied().unwrap_or(Self::EMPTY)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_history_has_as_many_steps_as_it_announces() {
        let nested = Statement::Repeat(3, vec![CREATE, Statement::Repeat(2, vec![REMOVE])]);
        let nested =
            History::written(String::new(), vec![Statement::Repeat(0, vec![CREATE]), nested]);
        let cases =
            [(nested, 9), (History::full(5, Some(2)), 11), (History::random(1, Some(4)), 8)];
        for (history, length) in cases {
            assert_eq!((history.length(), history.steps().count() as u64), (length, length));
        }
    }

    #[test]
    fn the_random_history_removes_only_live_objects_and_grows_into_the_thousands() {
        let (mut live, mut peak) = (HashSet::new(), 0);
        for step in History::random(1, None).steps() {
            match step {
                Step::Create { slot, .. } => assert!(live.insert(slot)),
                Step::Remove { slot } => assert!(live.remove(&slot)),
            }
            peak = peak.max(live.len());
        }
        assert!(peak > 8200, "{peak} objects do not widen a 24-bit cycle");
    }
}
