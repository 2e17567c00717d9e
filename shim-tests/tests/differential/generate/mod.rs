//! Draws cases: long sequences of steps whose IDs and actors are left to be filled in.
//!
//! Any subsequence of a case is a case, which is what lets failures shrink. Each list of choices
//! starts with the plainest, since shrinking moves towards the front.

mod common;
mod msg;
mod sem;
mod settings;
mod shm;

use proptest::prelude::*;
use proptest::strategy::{Union, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde::{Deserialize, Serialize};

use crate::protocol::{Call, PLAIN_SIGNAL, RESTARTING_SIGNAL};
use common::{aimed, identity, pick};

const STEPS_PER_CASE: usize = 2500;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// The current worker makes a call.
    Call(Call, Target),
    /// The keeper writes a setting. Linux lets only root do that.
    Configure(Call),
    /// Another of the workers that are awake becomes the current one.
    Switch(usize),
    /// The current worker forks, and the child becomes the current one.
    Fork,
    Exec {
        bare: bool,
    },
    /// With `unaided`, no call follows until the sleepers have noticed by themselves.
    Exit {
        unaided: bool,
    },
    Kill {
        victim: usize,
        unaided: bool,
    },
    Signal {
        sleeper: usize,
        signal: i32,
    },
}

/// Which object or attachment a call is for. Each counts from the newest.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Target {
    Live(usize),
    SleptOn(usize),
    Removed(usize),
    /// A live object's index, in an ID that is not its own.
    WrongSequence(usize),
    Number(i32),
}

pub type Tree = Box<dyn ValueTree<Value = Step>>;

/// How often each family of steps occurs in a case. Narrow mixes reach deeper states.
#[derive(Clone, Copy)]
struct Mix {
    msg: u32,
    sem: u32,
    shm: u32,
    /// Semaphores used as locks, so that deaths release sleepers.
    locks: u32,
    /// Creations and removals, enough to wrap the index window and then to widen it.
    churn: u32,
    identities: u32,
    settings: u32,
    processes: u32,
}

const PLAIN: Mix =
    Mix { msg: 0, sem: 0, shm: 0, locks: 0, churn: 0, identities: 0, settings: 0, processes: 2 };

const MIXES: &[Mix] = &[
    Mix { msg: 300, sem: 400, shm: 200, identities: 20, settings: 10, ..PLAIN },
    Mix { msg: 900, ..PLAIN },
    Mix { sem: 600, locks: 200, processes: 20, ..PLAIN },
    Mix { shm: 900, identities: 20, settings: 10, processes: 15, ..PLAIN },
    Mix { msg: 900, identities: 20, settings: 10, ..PLAIN },
    Mix { sem: 900, identities: 20, settings: 10, ..PLAIN },
    Mix { msg: 100, sem: 100, shm: 100, churn: 600, settings: 10, ..PLAIN },
    Mix { sem: 900, ..PLAIN },
];

/// Draws the same case whenever it is given the same seed and number.
pub struct Generator {
    seed: u64,
    mixes: Vec<BoxedStrategy<Step>>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { seed, mixes: MIXES.iter().map(steps).collect() }
    }

    /// Each step comes with its simpler forms.
    pub fn case(&self, number: usize) -> impl Iterator<Item = Tree> {
        // XorShift is several times faster here, but needs a well-mixed seed.
        let plain = [self.seed, number as u64, 0, 0].map(u64::to_le_bytes).concat();
        let mut mixed = [0; 16];
        TestRng::from_seed(RngAlgorithm::ChaCha, &plain).fill_bytes(&mut mixed);
        let rng = TestRng::from_seed(RngAlgorithm::XorShift, &mixed);
        let config = Config { failure_persistence: None, ..Config::default() };
        let mut runner = TestRunner::new_with_rng(config, rng);
        let mix = &self.mixes[number % self.mixes.len()];
        (0..STEPS_PER_CASE).map(move |_| mix.new_tree(&mut runner).unwrap())
    }
}

fn steps(mix: &Mix) -> BoxedStrategy<Step> {
    let families = [
        (60, (0..6usize).prop_map(Step::Switch).boxed()),
        (8, signal().boxed()),
        (mix.msg, aimed(msg::calls())),
        (mix.sem, aimed(sem::calls())),
        (mix.shm, aimed(shm::calls())),
        (mix.locks, aimed(sem::lock_operations())),
        (mix.churn, aimed(common::churn())),
        (mix.identities, aimed(identity().prop_map(Call::Become))),
        (mix.settings, settings::writes().prop_map(Step::Configure).boxed()),
        (4, aimed(settings::reads())),
        (mix.processes, process_steps().boxed()),
    ];
    Union::new_weighted(families.into_iter().filter(|family| family.0 > 0).collect()).boxed()
}

fn signal() -> impl Strategy<Value = Step> {
    let ignored = libc::SIGWINCH;
    (0..6usize, pick(&[(3, PLAIN_SIGNAL), (3, RESTARTING_SIGNAL), (1, ignored)]))
        .prop_map(|(sleeper, signal)| Step::Signal { sleeper, signal })
}

fn process_steps() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => Just(Step::Fork),
        2 => any::<bool>().prop_map(|unaided| Step::Exit { unaided }),
        4 => (0..6usize, any::<bool>())
            .prop_map(|(victim, unaided)| Step::Kill { victim, unaided }),
        1 => pick(&[(3, false), (1, true)]).prop_map(|bare| Step::Exec { bare }),
    ]
}
