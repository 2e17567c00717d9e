//! Makes one call under each hardship in turn, and judges it by the run that had none.
//!
//! A call that gives the usual answer must leave what the usual run left. One that gives an errno
//! must have changed nothing, and must then give the usual answer when it is made again.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use shim_tests::Namespace;
use sysvshim_core::admin::{Options, remove};

use super::injection::{Injection, Reach};
use crate::rig::Step::*;
use crate::rig::{
    Cast, Fate, Look, Stage, Step, assert_sound, effort, fill_disk, free_disk, report, spread,
    with_tmpfs,
};

const PAGE: u64 = 4096;
const HONEST_ERRORS: [&str; 5] = ["ENOMEM", "ENOSPC", "EMFILE", "ENFILE", "ENOLCK"];

/// Takes more room than the smallest window shows, and an ID out of the way of the scene's.
const BALLAST: [Step; 2] = [Given("sysctl sem_next_id 20"), Given("semget 0 12000")];

/// How the victim comes to its call. All that the scene makes lies outside what it has mapped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    /// There is no namespace yet.
    Founder,
    /// A newcomer of whose places none is skipped.
    FirstCall,
    /// It has made no call, apart from those that the scene gives it.
    Newcomer,
    /// Its first window can grow.
    Member,
    /// It has an address space limit, and so maps a small window for each thing that it touches.
    Thrifty,
}

#[derive(Debug)]
enum Hardship {
    Injected(Injection),
    /// It may map only this many more bytes.
    AddressSpace(u64),
    /// All that it maps is locked, and it may lock only this many bytes.
    LockedMemory(u64),
    /// It may open only this many more files.
    Descriptors(u64),
    /// Only this many bytes of the store are free.
    Store(u64),
}

#[derive(Debug, PartialEq)]
struct Ending {
    answer: String,
    /// What the others see while the victim lives, unless some of them are still on their way.
    survey: Option<String>,
    sequel: String,
}

pub struct Scene<'a> {
    /// It ends with the victim's [`Call`].
    pub script: &'a [Step<'a>],
    /// What the survivor does once that call sleeps, or has failed.
    pub waking: &'a [&'a str],
}

struct Trials<'a> {
    scene: &'a Scene<'a>,
    script: Vec<Step<'a>>,
    stage: Stage,
    /// Where the actors' standard error goes, since a shortage is explained there.
    log: PathBuf,
    filler: PathBuf,
}

impl Arrival {
    pub const USUAL: &[Self] = &[Self::Newcomer, Self::Member, Self::Thrifty];
}

impl<'a> Scene<'a> {
    pub fn happens_once_or_not_at_all(&self, arrivals: &[Arrival]) {
        let namespace = Namespace::new();
        let mut trials = Trials::new(&namespace, self);
        let (mut runs, mut refusals, mut places) = (0, 0, 0);
        for &arrival in arrivals {
            trials.script = self.script_for(arrival);
            let mut none = Hardship::Injected(Injection::none());
            let (usual, _) = trials.run(&mut none, None);
            assert!(!HONEST_ERRORS.contains(&&*usual.answer), "{usual:?}");
            let Hardship::Injected(Injection { seen, .. }) = none else { unreachable!() };
            let untouched = trials.survey_without_the_call();
            // A fork cannot be refused, and its child inherits a limit that lets it map nothing.
            let is_hopeless = |it: &Hardship| {
                matches!(
                    (self.script.last(), arrival, it),
                    (Some(Call("beget")), Arrival::Thrifty, Hardship::AddressSpace(_))
                )
            };
            for mut hardship in hardships(arrival, seen).into_iter().filter(|it| !is_hopeless(it)) {
                let (ending, was_refused) = trials.run(&mut hardship, Some(&untouched));
                assert_eq!(ending, usual, "{arrival:?}, {hardship:?}");
                (runs, refusals) = (runs + 1, refusals + usize::from(was_refused));
            }
            places += seen;
        }
        // Giving up what it has may need nothing.
        let has_prepared = self.script.iter().any(|step| matches!(step, Victim(_)));
        assert!(refusals > 0 || has_prepared, "no hardship made the call fail");
        report(&format!("{places} places, {runs} trials, {refusals} gave an errno"));
    }

    fn script_for(&self, arrival: Arrival) -> Vec<Step<'a>> {
        let joining = [Victim("rlimit RLIMIT_AS 1000000000"), Victim("sysctl msgmni 32000")];
        let mut script = match arrival {
            Arrival::Founder => return self.script.to_vec(),
            Arrival::FirstCall | Arrival::Newcomer => Vec::new(),
            Arrival::Member => joining[1..].to_vec(),
            Arrival::Thrifty => joining.to_vec(),
        };
        script.extend([BALLAST; 3].as_flattened());
        // A call of the survivor's could clear up after a death that the victim should find.
        let mut is_quiet = false;
        for &step in self.script {
            is_quiet |= matches!(step, HolderDies);
            script.extend(BALLAST.iter().filter(|_| !is_quiet));
            script.push(step);
        }
        script
    }
}

/// The first-call path is the same in every scene, so `make test` samples a newcomer's places.
fn hardships(arrival: Arrival, places: usize) -> Vec<Hardship> {
    let chosen = match arrival {
        Arrival::Newcomer => spread(places, effort(3, places)),
        _ => (0..places).collect(),
    };
    let reaches = effort(&[Reach::Once, Reach::Everything][..], &Reach::ALL);
    let injected = chosen.into_iter().flat_map(|nth| reaches.iter().map(move |&it| (nth, it)));
    let mut all: Vec<_> =
        injected.map(|(nth, reach)| Hardship::Injected(Injection::new(nth, reach))).collect();
    if effort(!matches!(arrival, Arrival::Newcomer | Arrival::Thrifty), true) {
        for pages in effort(vec![0, 3], vec![0, 1, 2, 3, 4, 6, 8, 16, 33, 34, 35, 36, 70, 260, 330])
        {
            let bytes = pages * PAGE;
            all.extend([Hardship::AddressSpace, Hardship::LockedMemory].map(|it| it(bytes)));
            all.push(Hardship::Store(bytes));
        }
        all.extend((0..effort(2, 4)).map(Hardship::Descriptors));
    }
    all
}

impl<'a> Trials<'a> {
    fn new(namespace: &Namespace, scene: &'a Scene<'a>) -> Self {
        let log = namespace.library().with_file_name("log");
        let mut stage = Stage::launch(None, |actor| {
            let mut command = with_tmpfs(namespace, Path::new("sh"));
            command.args(["-c", r#"exec "$@" 2>>"$0""#]).arg(&log).arg(actor);
            command
        });
        stage.path = Some(stage.inside(namespace.path()));
        Self { scene, script: Vec::new(), filler: stage.inside("/dev/shm/filler"), stage, log }
    }

    /// Also says whether the call had to be made again.
    fn run(&mut self, hardship: &mut Hardship, untouched: Option<&str>) -> (Ending, bool) {
        fs::write(&self.log, "").unwrap();
        let mut script = self.script.clone();
        if matches!(hardship, Hardship::LockedMemory(_)) {
            script.insert(script.len() - 1, Victim("mlockall"));
        }
        let mut cast = Cast::assemble(&mut self.stage, &script);
        let context = Context(hardship, self.log.clone());
        let limit = self.impose(context.0, &cast);
        let mut waking = self.scene.waking;
        cast.victim.decide_system_calls(|call| {
            if call.is_sleep && !waking.is_empty() {
                // The waker is not the one on trial.
                let filler = free_disk(&self.filler);
                cast.survivor.run_all(std::mem::take(&mut waking));
                if let (Ok(()), Hardship::Store(free)) = (filler, &context.0) {
                    fill_disk(&self.filler, *free);
                }
            }
            if let Hardship::Injected(it) = context.0 { it.decide(call) } else { Fate::Made }
        });
        let has_child = matches!(script.last(), Some(Call("beget")));
        if has_child {
            assert_eq!(cast.victim.actor.answer(), "born");
        }
        let mut answer = cast.victim.answer();
        _ = free_disk(&self.filler);
        if let Some((resource, limit)) = limit {
            prlimit(Pid::from_raw(cast.victim.actor.pid), resource, limit).unwrap();
        }
        cast.survivor.run_all(waking);

        let path = self.stage.path.clone().unwrap();
        // Linux's `shmat` gives this for a segment that may not be locked in memory.
        let is_over_limit = answer == "EAGAIN" && matches!(context.0, Hardship::LockedMemory(_));
        let was_refused = HONEST_ERRORS.contains(&&*answer) || is_over_limit;
        if let (true, Some(untouched), Some(&Call(call))) = (was_refused, untouched, script.last())
        {
            assert_eq!(survey(&mut cast), untouched, "the call gave {answer}");
            assert_sound(&path);
            answer = cast.victim.actor.ask(call);
        }
        let has_woken = script.iter().any(|step| matches!(step, Woken(_)));
        let survey = (!has_woken).then(|| survey(&mut cast));
        if has_child {
            cast.victim.kill();
            cast.victim.actor.hang_up();
            assert_eq!(cast.victim.actor.last_words(), None);
        }
        let aftermath = cast.aftermath(&mut self.stage, Look::AfterSleepers);
        assert!(!aftermath.waited_in_vain, "a sleeper was stranded");
        // That also deletes what has overflowed to another file system.
        remove(&path, &Options::default(), true).unwrap();
        (Ending { answer, survey, sequel: aftermath.sequel }, was_refused)
    }

    fn survey_without_the_call(&mut self) -> String {
        let mut cast = Cast::assemble(&mut self.stage, &self.script);
        cast.survivor.run_all(self.scene.waking);
        survey(&mut cast)
    }

    /// Returns the limit that it replaced.
    fn impose(&self, hardship: &Hardship, cast: &Cast) -> Option<(Resource, Rlimit)> {
        let pid = cast.victim.actor.pid;
        let (resource, current) = match *hardship {
            Hardship::Injected(_) => return None,
            Hardship::Store(free) => {
                fill_disk(&self.filler, free);
                return None;
            }
            Hardship::AddressSpace(more) => (Resource::As, cast.victim.actor.mapped_bytes() + more),
            // A limit of zero forbids `SHM_LOCK` outright.
            Hardship::LockedMemory(bytes) => (Resource::Memlock, bytes + 1),
            Hardship::Descriptors(more) => (Resource::Nofile, 3 + more),
        };
        let limit = Rlimit { current: Some(current), ..getrlimit(resource) };
        Some((resource, prlimit(Pid::from_raw(pid), resource, limit).unwrap()))
    }
}

fn survey(cast: &mut Cast) -> String {
    cast.survivor.ask(&format!("survey {}", cast.victim.actor.pid))
}

/// Names the hardship under which a trial failed, and shows what the actors said.
struct Context<'a>(&'a mut Hardship, PathBuf);

impl Drop for Context<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("under {:?}\n{}", self.0, fs::read_to_string(&self.1).unwrap_or_default());
        }
    }
}
