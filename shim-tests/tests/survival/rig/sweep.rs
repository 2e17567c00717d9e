//! Kills a victim at each point of a call, and judges what is left.
//!
//! Two runs set the standard: one kills the victim just before its call, the other just after. The
//! kernel must agree with both. Every other kill must then leave exactly what one of them left.
//!
//! A point is *decisive* if the instruction before it enters the kernel or changes the state file.
//! A kill at any other point leaves what a kill at the last decisive one leaves. The soak kills at
//! every decisive point in every habitat, and on the host also at the others, up to a limit.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hasher};
use std::thread;

use shim_tests::{Namespace, note_count};

use super::files::change_counter;
use super::{
    Aftermath, Cast, Habitat, Look, Stage, Step, Trace, effort, on_many_stages, report, spread,
};

const SAMPLED_POINTS: usize = 32;
const MOST_OTHER_POINTS: usize = 1000;
/// A sleeper whose waker died may wait nearly a second, so many such trials run at once.
const IDLE_STAGES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Undone,
    Done,
}

pub struct Sweep<'a> {
    pub namespace: Namespace,
    pub habitat: Habitat,
    pub script: &'a [Step<'a>],
    pub trace: Trace,
    decisive: Vec<usize>,
    pub undone: Aftermath,
    pub done: Aftermath,
    /// Another sequel that an undone call is allowed.
    pub halfway: Option<String>,
}

impl<'a> Sweep<'a> {
    pub fn learn(script: &'a [Step<'a>]) -> Self {
        Self::learn_in(Habitat::Host, script)
    }

    /// The host comes first. A sample has one more habitat, which varies from test to test.
    pub fn in_each_habitat(script: &'a [Step<'a>]) -> impl Iterator<Item = Self> {
        let [host, others @ ..] = Habitat::ALL;
        let mut lot = DefaultHasher::new();
        lot.write(thread::current().name().unwrap().as_bytes());
        let others = effort(vec![others[lot.finish() as usize % others.len()]], others.to_vec());
        [host].into_iter().chain(others).map(|habitat| Self::learn_in(habitat, script))
    }

    pub fn learn_in(habitat: Habitat, script: &'a [Step<'a>]) -> Self {
        let namespace = Namespace::new();
        let learnt = on_many_stages(&namespace, habitat, 1, &[()], |stage, ()| {
            let undone = Cast::assemble(stage, script).aftermath(stage, Look::WakingNobody);
            // Stepping is slow enough to send a call on a detour that leaps would never repeat.
            let runs = (0..effort(1, 2)).map(|_| {
                let mut cast = Cast::assemble(stage, script);
                (cast.victim.step(usize::MAX), cast.aftermath(stage, Look::AfterSleepers))
            });
            let (trace, done) = runs.min_by_key(|(trace, _)| trace.points()).unwrap();
            let mut cast = Cast::assemble(stage, script);
            let changes = change_counter(stage.path.as_ref().unwrap());
            let (watched, idle) = cast.victim.idle_instructions(changes);
            // All of a detour that this run did not take would count as decisive.
            let trace = std::cmp::min_by_key(trace, watched, Trace::points);
            (undone, trace, done, idle)
        });
        let (undone, trace, done, idle) = learnt.into_iter().next().unwrap();
        let is_decisive = |&point: &usize| point == 0 || !idle.contains(&trace.address(point - 1));
        let decisive = (0..trace.points()).filter(is_decisive).collect();
        assert!(!done.waited_in_vain, "the whole call does not wake its sleepers");
        Self { namespace, habitat, script, trace, decisive, undone, done, halfway: None }
    }

    pub fn has_an_effect(&self) -> bool {
        self.undone.sequel != self.done.sequel
    }

    /// The tracer cannot stop a call that sleeps in the kernel, so such scripts are passed over.
    pub fn assert_the_kernel_agrees(&self) {
        if self.has(|step| matches!(step, Step::Asleep(_))) {
            return;
        }
        let mut stage = Stage::on_kernel(self.habitat);
        let undone =
            Cast::assemble(&mut stage, self.script).aftermath(&mut stage, Look::WakingNobody);
        assert_same(&self.undone.sequel, &undone.sequel, "the kernel, before the call");
        if self.has(|step| matches!(step, Step::Call(_))) {
            let mut stage = Stage::on_kernel(self.habitat);
            let mut cast = Cast::assemble(&mut stage, self.script);
            cast.victim.run_to_end();
            let done = cast.aftermath(&mut stage, Look::AfterSleepers);
            assert_same(&self.done.sequel, &done.sequel, "the kernel, after the call");
        }
    }

    /// At most `most` of them, evenly spread, with the first and the last.
    pub fn decisive_points(&self, most: usize) -> Vec<usize> {
        let all = self.decisive.len();
        let chosen = BTreeSet::from_iter(spread(all, most).into_iter().chain([0, all - 1]));
        chosen.into_iter().map(|nth| self.decisive[nth]).collect()
    }

    /// Returns how many kills at decisive points left the call undone, and how many done.
    pub fn kill_at_every_point(&self) -> [usize; 2] {
        let points = self.decisive_points(effort(SAMPLED_POINTS, usize::MAX));
        let trials = self.at_each(&points, |stage, point| {
            let (cast, stepped) = Cast::at(stage, self.script, &self.trace, point);
            (point, self.judge(&cast.aftermath(stage, self.look_at_once())), stepped)
        });
        let stepped = trials.iter().filter(|trial| trial.2).count();
        let done = trials.iter().filter(|trial| trial.1 == Verdict::Done);
        let done: Vec<usize> = done.map(|trial| trial.0).collect();
        let unattended = if self.wakes_sleepers() { self.kill_unattended(&done) } else { 0 };
        let others = if self.habitat == Habitat::Host { self.kill_at_other_points() } else { 0 };

        let (habitat, kills, all) = (self.habitat, points.len(), self.trace.points());
        note_count(1, "calls swept, each habitat counted apart");
        note_count(all as u64, "instructions in those calls");
        note_count((kills + unattended + others) as u64, "kills at a chosen instruction");
        note_count(kills as u64, "kills at a chosen instruction: decisive points");
        report(&format!(
            "{habitat:?}: {all} points, {} decisive; killed at {kills} of those ({stepped} off the \
             learnt path), at {unattended} again unattended, and at {others} others",
            self.decisive.len()
        ));
        [kills - done.len(), done.len()]
    }

    /// Checks that the other points are indeed no different. Returns how many were reached.
    fn kill_at_other_points(&self) -> usize {
        let mut points = spread(self.trace.points(), effort(8, MOST_OTHER_POINTS));
        points.retain(|point| self.decisive.binary_search(point).is_err());
        let trials = self.at_each(&points, |stage, point| {
            let cast = Cast::leap(stage, self.script, &self.trace, point)?;
            Some(self.judge(&cast.aftermath(stage, self.look_at_once())))
        });
        trials.into_iter().flatten().count()
    }

    /// A survivor's look may be what repairs a wake-up. Sleepers must not depend on it.
    fn kill_unattended(&self, points: &[usize]) -> usize {
        let trials = self.at_each(points, |stage, point| {
            let (cast, _) = Cast::at(stage, self.script, &self.trace, point);
            let aftermath = cast.aftermath(stage, Look::AfterSleepers);
            let is_undone = aftermath.first_look == self.undone.first_look;
            assert!(!aftermath.waited_in_vain || is_undone, "a sleeper was stranded");
            self.judge(&aftermath)
        });
        trials.len()
    }

    /// The first point at which a kill leaves the call done.
    pub fn commit_point(&self) -> usize {
        let points: Vec<_> = (0..self.trace.points()).collect();
        let search = |stage: &mut Stage, (): &()| {
            points.partition_point(|&point| {
                let (cast, _) = Cast::at(stage, self.script, &self.trace, point);
                self.judge(&cast.aftermath(stage, self.look_at_once())) == Verdict::Undone
            })
        };
        on_many_stages(&self.namespace, self.habitat, 1, &[()], search)[0]
    }

    pub fn at_each<T: Send>(
        &self,
        points: &[usize],
        trial: impl Fn(&mut Stage, usize) -> T + Sync,
    ) -> Vec<T> {
        let idles = self.has(|step| matches!(step, Step::Woken(_) | Step::Freed(_)));
        let busy_stages = thread::available_parallelism().unwrap().get();
        let stages = if idles { IDLE_STAGES } else { busy_stages };
        on_many_stages(&self.namespace, self.habitat, stages, points, |stage, &point| {
            let _context = Context(&self.trace, point);
            trial(stage, point)
        })
    }

    pub fn look_at_once(&self) -> Look<'_> {
        Look::AtOnce { undone: &self.undone.first_look }
    }

    pub fn judge(&self, aftermath: &Aftermath) -> Verdict {
        let looks_undone = aftermath.first_look == self.undone.first_look;
        let (verdict, standard) = match looks_undone && aftermath.sequel != self.done.sequel {
            true => (Verdict::Undone, &self.undone),
            false => (Verdict::Done, &self.done),
        };
        if self.halfway.as_ref() != Some(&aftermath.sequel) {
            assert_same(
                &aftermath.sequel,
                &standard.sequel,
                &format!("a call that is {verdict:?}"),
            );
        }
        // A woken sender sends by itself, as on Linux, and may do so during the first look.
        if !self.has(|step| matches!(step, Step::Woken(call) if call.starts_with("msgsnd"))) {
            assert_same(&aftermath.first_look, &standard.first_look, "the first look at it");
        }
        verdict
    }

    fn wakes_sleepers(&self) -> bool {
        self.has(|step| matches!(step, Step::Woken(_)))
    }

    fn has(&self, wanted: impl Fn(&Step) -> bool) -> bool {
        self.script.iter().any(wanted)
    }
}

#[track_caller]
fn assert_same(got: &str, expected: &str, standard: &str) {
    let first = got.lines().zip(expected.lines()).find(|(got, expected)| got != expected);
    assert!(got == expected, "differs from {standard}: (got, expected) = {first:#?} in\n{got}");
}

/// Names the point at which a trial failed.
struct Context<'a>(&'a Trace, usize);

impl Drop for Context<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let Self(trace, point) = *self;
            eprintln!("at point {point} of {}, before {:#x}", trace.points(), trace.address(point));
        }
    }
}
