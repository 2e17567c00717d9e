//! Takes a case's steps on the kernel, and writes down the script that results.

use std::mem::{self, offset_of};

use crate::generate::{Step, Target};
use crate::model::{Model, Person, is_informative, may_block, may_wake, newest, object};
use crate::protocol::{Call, Data, Kind, PLAIN_SIGNAL, Pointer};
use crate::script::{Action, Actor, Event, Script, Turn};
use crate::world::{KEEPER, MAX_PROCESSES, World};

pub fn record(steps: &[Step], world: World) -> Script {
    let mut recorder = Recorder {
        world,
        model: Model::default(),
        script: Script::default(),
        births: 1,
        current: KEEPER,
        batch: Vec::new(),
        unnoticed_departure: false,
    };
    recorder.model.actors.insert(KEEPER, Person::default());
    steps.iter().for_each(|step| recorder.take(step));
    recorder.flush();
    recorder.play(KEEPER, Action::Rest, recorder.workers(is_asleep));
    recorder.script
}

struct Recorder {
    world: World,
    model: Model,
    script: Script,
    births: usize,
    /// The worker that acts next, if it still can.
    current: Actor,
    /// Its calls that have yet to be made.
    batch: Vec<Call>,
    /// A process has died or exec'd, and the shim may not have noticed yet.
    unnoticed_departure: bool,
}

impl Recorder {
    fn take(&mut self, step: &Step) {
        if !matches!(step, Step::Call(..)) {
            self.flush();
        }
        match *step {
            Step::Call(ref call, target) => self.call(call, target),
            Step::Configure(ref call) => {
                self.make(KEEPER, Action::Calls(vec![call.clone()]));
            }
            Step::Switch(n) => {
                self.current = newest(&self.workers(is_ready), n).unwrap_or(self.current);
            }
            Step::Fork => {
                let starts_container =
                    self.world.habitat.has_containers() && self.births.is_multiple_of(2);
                let parent = if starts_container { KEEPER } else { self.ready_worker() };
                if self.model.actors.len() < MAX_PROCESSES {
                    self.fork(parent);
                }
            }
            Step::Exec { bare } => {
                let actor = self.ready_worker();
                self.depart(actor, Action::Exec { bare }, true);
            }
            Step::Exit { unaided } => {
                let actor = self.ready_worker();
                self.die(actor, Action::Exit, unaided);
            }
            Step::Kill { victim, unaided } => {
                if let Some(actor) = newest(&self.workers(|_| true), victim) {
                    self.die(actor, Action::Kill, unaided);
                }
            }
            Step::Signal { sleeper, signal } => {
                if let Some(actor) = newest(&self.workers(is_asleep), sleeper) {
                    self.play(actor, Action::Signal(signal), vec![actor]);
                }
            }
        }
    }

    fn call(&mut self, call: &Call, target: Target) {
        let actor = self.ready_worker();
        let Some(call) = self.model.aim(actor, call.clone(), target) else { return };
        // Without a launcher's ticket, only its owner can open a namespace.
        if matches!(&call, Call::Become(identity) if identity.uid != 0)
            && !mem::replace(&mut self.person(actor).has_opened, true)
        {
            let limits = Data::Room(size_of::<libc::msginfo>());
            self.batch.push(control(Kind::Msg, 0, libc::IPC_INFO, limits));
        }
        if may_block(&call) {
            self.flush();
            self.make(actor, Action::MayBlock(call));
        } else {
            let ends_batch = is_informative(&call) || self.model.may_restart_sleeper(&call);
            self.batch.push(call);
            if ends_batch {
                self.flush();
            }
        }
    }

    fn flush(&mut self) {
        if !self.batch.is_empty() {
            let calls = mem::take(&mut self.batch);
            self.make(self.current, Action::Calls(calls));
        }
    }

    /// Makes calls, and watches those who sleep on the objects that they may change.
    fn make(&mut self, actor: Actor, action: Action) {
        let changed: Vec<_> =
            action.calls().iter().filter(|call| may_wake(call)).map(object).collect();
        let is_affected = |call| changed.contains(&object(call));
        let sleepers = self
            .model
            .actors
            .iter()
            .filter(|(_, it)| it.asleep_in.as_ref().is_some_and(is_affected));
        self.play(actor, action, sleepers.map(|(&actor, _)| actor).collect());
    }

    /// The current worker if it can act, else another. One is forked, woken or replaced if need be.
    fn ready_worker(&mut self) -> Actor {
        while self.current == KEEPER || !self.model.actors.get(&self.current).is_some_and(is_ready)
        {
            if let Some(&worker) = self.workers(is_ready).first() {
                self.current = worker;
            } else if self.model.actors.len() < MAX_PROCESSES {
                self.fork(KEEPER);
            } else if let Some(sleeper) = newest(&self.workers(is_asleep), 0) {
                self.play(sleeper, Action::Signal(PLAIN_SIGNAL), vec![sleeper]);
            } else {
                self.die(self.workers(|_| true)[0], Action::Kill, false);
            }
        }
        self.current
    }

    fn workers(&self, wanted: impl Fn(&Person) -> bool) -> Vec<Actor> {
        let workers = self.model.actors.range(KEEPER + 1..);
        workers.filter(|(_, person)| wanted(person)).map(|(&actor, _)| actor).collect()
    }

    fn person(&mut self, actor: Actor) -> &mut Person {
        self.model.actors.get_mut(&actor).unwrap()
    }

    fn fork(&mut self, parent: Actor) {
        self.play(parent, Action::Fork, Vec::new());
        self.current = self.births;
        self.births += 1;
        self.model.actors.insert(self.current, self.model.actors[&parent].clone());
    }

    /// The shim's sleepers notice a death by themselves, or at another's next call.
    fn die(&mut self, actor: Actor, action: Action, unaided: bool) {
        let sets = &self.model.undone_sets;
        let awaited = sets.iter().any(|&id| self.model.sleeping_on((Kind::Sem, id)).count() > 0);
        let aided = awaited && !unaided;
        self.depart(actor, action, !aided);
        if aided {
            self.take_stock();
        }
    }

    /// The shim cannot know the order of two departures unless a call comes between them.
    fn depart(&mut self, actor: Actor, action: Action, watch_sleepers: bool) {
        if self.unnoticed_departure {
            self.take_stock();
        }
        self.model.actors.remove(&actor);
        if let Action::Exec { bare } = action {
            self.model.actors.entry(actor).or_default().bare = bare;
        }
        self.play(actor, action, self.workers(|person| watch_sleepers && is_asleep(person)));
        self.unnoticed_departure = true;
    }

    /// Looks at every object that a departure can change, and at the whole of it: a call on one
    /// semaphore leaves what the dead owe to the others for later.
    fn take_stock(&mut self) {
        let status = |&id| status_call(Kind::Sem, id);
        let mut calls: Vec<_> = self.model.undone_sets.iter().map(status).collect();
        if self.model.has_made_segments() {
            calls.push(Call::Read { path: "/proc/sysvipc/shm".to_owned() });
        }
        self.play(KEEPER, Action::Calls(calls), self.workers(is_asleep));
        self.unnoticed_departure = false;
    }

    fn play(&mut self, actor: Actor, action: Action, watched: Vec<Actor>) {
        let turn = Turn { actor, action, watched };
        let events = self.world.take(&turn, &[]);
        for (number, event) in events.iter().enumerate() {
            match (event, turn.action.calls().get(number)) {
                (Event::Returned(outcome), Some(&Call::Get { kind, .. })) if outcome.errno == 0 => {
                    let id = outcome.value as i32;
                    self.model.found(kind, id, self.size_of(kind, id));
                }
                (Event::Returned(outcome), Some(call)) => self.model.learn(actor, call, outcome),
                (Event::Sleeps, call) => self.person(actor).asleep_in = call.cloned(),
                (&Event::Woke(sleeper, _), _) => self.person(sleeper).asleep_in = None,
                _ => panic!("{}\nThen on the kernel, actor {actor}: {event:?}", self.script),
            }
        }
        self.script.turns.push((turn, events));
    }

    /// Asks the kernel, off the record: a get call does not say whether it made the object.
    fn size_of(&self, kind: Kind, id: i32) -> usize {
        let offset = match kind {
            Kind::Msg => return 1,
            Kind::Sem => offset_of!(libc::semid_ds, sem_nsems),
            Kind::Shm => offset_of!(libc::shmid_ds, shm_segsz),
        };
        let status = self.world.call(KEEPER, &[status_call(kind, id)]).unwrap().remove(0).written;
        usize::from_ne_bytes(*status[offset..].first_chunk().unwrap())
    }
}

fn control(kind: Kind, id: i32, command: i32, data: Data) -> Call {
    Call::Control { kind, id, member: 0, command, data, pointer: Pointer::Good }
}

fn status_call(kind: Kind, id: i32) -> Call {
    control(kind, id, libc::IPC_STAT, Data::Room(kind.status_bytes()))
}

fn is_asleep(person: &Person) -> bool {
    person.asleep_in.is_some()
}

fn is_ready(person: &Person) -> bool {
    !is_asleep(person) && !person.bare
}
