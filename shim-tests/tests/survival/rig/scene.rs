//! Sets a scene around a victim's call, and describes what its death leaves behind.

use super::actor::PATIENCE;
use super::{Actor, Stage, Trace, Tracee, assert_sound, extent, leftovers};

/// One line of a script. The text is a command of `victims/actor.c`. A scene starts in an empty
/// namespace, so the IDs of each kind count from 0.
#[derive(Clone, Copy, Debug)]
pub enum Step<'a> {
    /// Run by the survivor.
    Given(&'a str),
    /// Run by a process that outlives the victim, and is then killed too.
    Holder(&'a str),
    HolderDies,
    /// Blocks a process that is killed in its sleep once the scene is set.
    DeadSleeper(&'a str),
    /// Blocks a process that only the final removal wakes.
    Sleeper(&'a str),
    /// Blocks a process that the victim's call wakes.
    Woken(&'a str),
    /// Blocks a process that the victim's death wakes, if its call does not.
    Freed(&'a str),
    /// Run by the victim beforehand.
    Victim(&'a str),
    /// The call that is traced.
    Call(&'a str),
    /// The call that is traced, up to where it falls asleep.
    FallsAsleep(&'a str),
    /// The call that is traced, from where it has fallen asleep. Later steps wake it.
    Asleep(&'a str),
    /// Sends the victim a signal that it handles.
    Interrupt,
    /// Kills the victim at this point of its call. A new victim takes over.
    KilledAt(&'a Trace, usize),
}

/// When the survivor first looks.
#[derive(Clone, Copy)]
pub enum Look<'a> {
    /// At once. The [`Step::Woken`] are due if it sees anything but this.
    AtOnce { undone: &'a str },
    /// At once, and nobody is due.
    WakingNobody,
    /// Only when the [`Step::Woken`] have returned with nobody's help.
    AfterSleepers,
}

#[derive(Clone, Default)]
pub struct Aftermath {
    pub first_look: String,
    /// The sleepers' results, and what the survivor sees and does from then on.
    pub sequel: String,
    /// Whether a sleeper that was due had to be given up on.
    pub waited_in_vain: bool,
    pub state_size: u64,
}

/// The processes of a scene, with the victim stopped at point 0.
pub struct Cast {
    pub victim: Tracee,
    pub survivor: Actor,
    first_victim: i32,
    holder: Option<Actor>,
    sleepers: Vec<Actor>,
    woken: Vec<Actor>,
    freed: Vec<Actor>,
}

impl Cast {
    pub fn assemble(stage: &mut Stage, script: &[Step]) -> Self {
        let cast = (0..20).find_map(|_attempt| Self::try_to_assemble(stage, script));
        cast.expect("the scene never went as its script says")
    }

    fn try_to_assemble(stage: &mut Stage, script: &[Step]) -> Option<Self> {
        stage.clear();
        let mut survivor = stage.actor();
        let (mut holder, mut understudy, mut victim) = (None, None, None::<Tracee>);
        let (mut sleepers, mut woken, mut freed) = (Vec::new(), Vec::new(), Vec::new());
        let (mut first_victim, mut doomed) = (None, Vec::new());
        for &step in script {
            let mut new = || stage.actor();
            match step {
                Step::Given(command) => _ = survivor.run(command),
                Step::Holder(command) => {
                    _ = holder.get_or_insert_with(|| stage.victim()).run(command)
                }
                Step::HolderDies => holder = None,
                Step::Victim(command) => {
                    _ = understudy.get_or_insert_with(|| stage.victim()).run(command)
                }
                Step::DeadSleeper(command) => doomed.push(put_to_sleep(stage.victim(), command)),
                Step::Sleeper(command) => sleepers.push(put_to_sleep(new(), command)),
                Step::Woken(command) => woken.push(put_to_sleep(new(), command)),
                Step::Freed(command) => freed.push(put_to_sleep(new(), command)),
                Step::Call(command) | Step::FallsAsleep(command) | Step::Asleep(command) => {
                    let actor = understudy.take().unwrap_or_else(|| stage.victim());
                    first_victim.get_or_insert(actor.pid);
                    let tracee = victim.insert(Tracee::before(actor, command));
                    tracee.ends_at_sleep = matches!(step, Step::FallsAsleep(_));
                    if matches!(step, Step::Asleep(_)) {
                        tracee.put_to_sleep();
                    }
                }
                Step::Interrupt => {
                    victim.as_ref().unwrap().actor.signal(rustix::process::Signal::USR1);
                }
                Step::KilledAt(trace, point) => {
                    victim.take().unwrap().leap_to(trace, point).then_some(())?;
                }
            }
        }
        let (mut victim, first_victim) = (victim.unwrap(), first_victim.unwrap());
        if script.iter().any(|step| matches!(step, Step::Asleep(_))) && !victim.was_woken() {
            return None;
        }
        Some(Self { victim, survivor, first_victim, holder, sleepers, woken, freed })
    }

    /// With the victim stopped at `point`, unless its call took another path this time.
    pub fn leap(stage: &mut Stage, script: &[Step], trace: &Trace, point: usize) -> Option<Self> {
        let mut cast = Self::assemble(stage, script);
        cast.victim.leap_to(trace, point).then_some(cast)
    }

    /// With the victim stopped at `point`. Also says whether it had to be stepped there.
    pub fn at(stage: &mut Stage, script: &[Step], trace: &Trace, point: usize) -> (Self, bool) {
        if let Some(cast) = (0..2).find_map(|_attempt| Self::leap(stage, script, trace, point)) {
            return (cast, false);
        }
        let mut cast = Self::assemble(stage, script);
        cast.victim.step(point);
        (cast, true)
    }

    /// Kills the victim, then uses and removes everything, and checks that nothing is left.
    pub fn aftermath(mut self, stage: &mut Stage, look: Look) -> Aftermath {
        self.victim.kill();
        let mut aftermath = Aftermath::default();
        let mut sequel = vec![format!("child: {:?}", self.victim.actor.last_words())];
        sequel.extend(self.freed.iter_mut().map(Actor::answer));

        let all_return = |woken: &[Actor]| woken.iter().all(|one| one.answers_within(PATIENCE));
        aftermath.waited_in_vain = matches!(look, Look::AfterSleepers) && !all_return(&self.woken);
        aftermath.first_look = self.survey();
        let are_due = match look {
            Look::AtOnce { undone } => aftermath.first_look != undone,
            Look::WakingNobody => false,
            Look::AfterSleepers => !aftermath.waited_in_vain,
        };
        if are_due && !self.woken.is_empty() {
            aftermath.waited_in_vain = !all_return(&self.woken);
            sequel.extend(self.woken.iter_mut().map(Actor::answer));
        } else {
            self.sleepers.append(&mut self.woken);
        }
        if let Some(path) = &stage.path {
            assert_sound(path);
            aftermath.state_size = extent(path);
        }

        self.holder = None;
        sequel.push(self.survey());
        sequel.push(self.survivor.ask("windup"));
        sequel.extend(self.sleepers.iter_mut().map(Actor::answer));
        aftermath.sequel = sequel.join("\n");
        self.assert_nothing_is_left(stage);
        aftermath
    }

    fn survey(&mut self) -> String {
        self.survivor.ask(&format!("survey {}", self.first_victim))
    }

    fn assert_nothing_is_left(self, stage: &mut Stage) {
        let Self { survivor, mut victim, .. } = self;
        // A child of the victim's goes when its connection closes.
        victim.actor.hang_up();
        assert_eq!(victim.actor.last_words(), None);
        drop(survivor);
        let left = stage.actor().ask("survey");
        for nothing in
            [": 0 queues, 0 messages, 0 bytes", ": 0 sets, 0 sem", ": 0 segments, 0 pages"]
        {
            assert!(left.contains(nothing), "{left}");
        }
        if let Some(path) = &stage.path {
            assert_sound(path);
            let strays = leftovers(path);
            assert!(strays.is_empty(), "leaked {strays:?}");
            assert_eq!(stage.complaints(), "");
        }
    }
}

fn put_to_sleep(mut actor: Actor, command: &str) -> Actor {
    actor.sleep_in(command);
    actor
}
