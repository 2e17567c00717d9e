//! Deciding whether a process is alive, exiting or dead.
//!
//! There are three signs, from the fastest to the most general. Where none of them can tell, the
//! process counts as alive.
//!
//! | Sign | What it says | When it fails |
//! |---|---|---|
//! | The robust word | The main thread has ended. This takes one load | It needs robust futexes, and stays silent if the program has broken its robust list |
//! | The pid | The process is exiting or has ended | It means nothing in another PID namespace |
//! | The lease | The address space exists, or has ended | It cannot be tested after `chroot` or with no free descriptor, and some file systems drop it |
//!
//! Linux flags the robust word first. Then it drops the attachments, applies the adjustments, closes
//! the files, and only then lets `waitpid` return. So between the flag and the other signs a process
//! is *exiting*, and whoever has seen one of its pipes close must wait a moment for the answer.

use super::lease::Lease;
use super::record::{Stage, State};
use super::{Process, ProcessId, Slot, ThreadId, Tick, exec};
use crate::Attempt;
use crate::memory::View;
use crate::policy::{LONGEST_EXIT, LONGEST_FORK, LONGEST_UNBORN, SHORTEST_NAP, TRUST, next_nap};
use crate::sys::futex::nap;
use crate::sys::pid_translation::translate;
use crate::sys::process::{self, Birth, PidSpace, ThreadState};
use crate::sys::robust::RobustWord;
use crate::sys::time;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Liveness {
    Alive,
    /// It will be known in a moment whether the process is alive or dead.
    Exiting,
    Dead,
}

use Liveness::{Alive, Dead, Exiting};

/// Says whether an exec counts as a death.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Threads and attachments end with an exec.
    AddressSpace,
    /// Undo adjustments last through an exec.
    Process,
}

/// Someone who asks about others. What a pid means depends on who asks.
#[derive(Clone, Copy)]
pub struct Observer<'n> {
    pub view: View<'n>,
    pub space: PidSpace,
}

/// A silent robust word that stands for a process, and the record that says when it was confirmed.
#[derive(Clone, Copy)]
pub struct Witness<'n> {
    pub word: &'n RobustWord,
    process: &'n Process,
}

impl Process {
    /// Whether the record is `id`'s, and its robust word has not told of a death.
    #[inline(always)]
    fn is_silent(&self, id: ProcessId) -> bool {
        // The state is read last, because the word may already be the next process's.
        !self.robust.is_flagged() && self.is_at(id, Stage::Watched)
    }
}

impl<'n> View<'n> {
    /// The robust word that will tell of the death of `id`, if one is still silent. This makes no
    /// system call.
    #[inline(always)]
    pub(crate) fn witness(self, id: ProcessId, scope: Scope) -> Attempt<Option<Witness<'n>>> {
        let (id, process) = self.present_record(id, scope)?;
        match process.is_silent(id) {
            true => Ok(Some(Witness { word: &process.robust, process })),
            false => self.watcher_of(id),
        }
    }

    /// Whether a few loads show that `id` is alive. If not, [`Observer::liveness`] has to be asked.
    #[inline(always)]
    pub(crate) fn is_known_alive(self, id: ProcessId, scope: Scope, now: Tick) -> bool {
        let is_trusted = |it: &Process| it.confirmed.load().is_within(TRUST, now);
        self.present_record(id, scope).is_ok_and(|(id, it)| it.is_silent(id) && is_trusted(it))
    }

    /// The record that stands for `id` now, which is its successor's if `scope` lasts through an exec.
    #[inline(always)]
    fn present_record(self, id: ProcessId, scope: Scope) -> Attempt<(ProcessId, &'n Process)> {
        let process = self.process(id)?;
        if scope == Scope::Process && process.is_at(id, Stage::Execed) {
            let successor = process.successor.load();
            return Ok((successor, self.process(successor)?));
        }
        Ok((id, process))
    }

    #[cold]
    #[inline(never)]
    fn watcher_of(self, id: ProcessId) -> Attempt<Option<Witness<'n>>> {
        let process = self.process(id)?;
        let watcher = process.watcher.load();
        let slot = self.slot(watcher.number())?;
        let is_silent = slot.is_watched() && slot.process() == id && slot.seems_to_run(watcher);
        // The kernel flags no word of a thread that execs, unless it is the main one.
        let state = process.state.load();
        let is_running = state.is(id) && state.stage != Stage::Execed && !state.is_in_exec;
        Ok((is_silent && is_running).then_some(Witness { word: &slot.presence.robust, process }))
    }

    /// Whether nobody has found that the address space of `id` has ended.
    pub(crate) fn is_recorded(self, id: ProcessId) -> bool {
        let state = self.process(id).map(|process| process.state.load());
        state.is_ok_and(|state| state.is(id) && state.stage != Stage::Execed)
    }

    /// The thread's slot, unless a few loads show that the thread has ended.
    #[inline(always)]
    pub(crate) fn presumed_running(self, thread: ThreadId) -> Attempt<Option<&'n Slot>> {
        Ok(Some(self.slot(thread.number())?).filter(|slot| slot.seems_to_run(thread)))
    }

    /// Records that the main thread of `id` is ending alone, so that its flag will mean nothing.
    pub(crate) fn stop_watching(self, id: ProcessId) -> Attempt<()> {
        let unwatch = |it: State| (it.stage == Stage::Watched).then(|| it.at(Stage::Unwatched));
        self.process(id).map(|process| _ = process.update(id, unwatch))
    }
}

impl<'n> Observer<'n> {
    /// Whether `id` is alive. While its robust word is silent, this asks the kernel only once in
    /// every [`TRUST`], which bounds how long a broken robust list can hide a death.
    #[inline(always)]
    pub(crate) fn liveness(self, id: ProcessId, scope: Scope, now: Tick) -> Attempt<Liveness> {
        match self.view.witness(id, scope)? {
            Some(it) if it.process.confirmed.load().is_within(TRUST, now) => Ok(Alive),
            Some(it) if self.confirm(it.process, now) => Ok(Alive),
            _ => self.inquire(id, scope, now),
        }
    }

    /// Confirms a silent word in the cheapest way, which works only within one PID namespace.
    #[cold]
    #[inline(never)]
    fn confirm(self, process: &Process, now: Tick) -> bool {
        let host = process.host.load();
        let is_listed = host.space.is(self.space) && process.robust.is_still_listed(host.number);
        is_listed.then(|| process.confirmed.store(now)).is_some()
    }

    /// The same as a plain answer, for which this waits while the process is exiting.
    #[inline(always)]
    pub(crate) fn is_alive(self, id: ProcessId, scope: Scope, now: Tick) -> Attempt<bool> {
        match self.liveness(id, scope, now)? {
            Exiting => self.outwait(id, scope),
            liveness => Ok(liveness == Alive),
        }
    }

    #[cold]
    fn outwait(self, id: ProcessId, scope: Scope) -> Attempt<bool> {
        let start = time::now();
        loop {
            nap(next_nap(SHORTEST_NAP, time::now() - start));
            match self.inquire(id, scope, Tick::now())? {
                Exiting => {}
                liveness => return Ok(liveness == Alive),
            }
        }
    }

    /// The same for a caller that is waiting for `id`, and will ask again. It believes a silent word
    /// for only one tick, but shares the kernel's last answer with all who ask within that tick.
    pub(crate) fn recheck(self, id: ProcessId, scope: Scope, now: Tick) -> Attempt<Liveness> {
        let process = self.view.process(id)?;
        let has_no_news = self.view.witness(id, scope)?.is_some()
            || (process.is_at(id, Stage::Unwatched) && process.watcher.load() == ThreadId::NOBODY)
            || (scope == Scope::Process
                && process.is_at(id, Stage::Execed)
                && !self.view.is_recorded(process.successor.load()));
        if has_no_news && process.confirmed.load() == now {
            return Ok(Alive);
        }
        self.inquire(id, scope, now)
    }

    /// The thread's slot, if the thread still runs.
    pub(crate) fn running(self, thread: ThreadId, now: Tick) -> Attempt<Option<&'n Slot>> {
        let Some(slot) = self.view.presumed_running(thread)? else { return Ok(None) };
        let liveness = match slot.is_watched() {
            true => self.recheck(slot.process(), Scope::AddressSpace, now)?,
            false => self.inquire(slot.process(), Scope::AddressSpace, now)?,
        };
        Ok((liveness != Dead).then_some(slot))
    }

    /// What the scheduler says of a thread, if that can be seen from here.
    pub(crate) fn thread_state(self, slot: &Slot) -> Option<ThreadState> {
        let host = self.view.process(slot.process()).ok()?.host.load();
        host.space.is(self.space).then(|| process::thread_state(slot.presence.tid.load()))?
    }

    /// Whether any process has the namespace open.
    pub(crate) fn is_any_alive(self) -> Attempt<bool> {
        let now = Tick::now();
        self.view.processes().try_fold(false, |is_any, found| {
            Ok(is_any || self.inquire(found?.0, Scope::AddressSpace, now)? != Dead)
        })
    }

    /// Asks the kernel, and records a death so that nobody else need ask.
    #[cold]
    #[inline(never)]
    pub(super) fn inquire(self, id: ProcessId, scope: Scope, now: Tick) -> Attempt<Liveness> {
        let process = self.view.process(id)?;
        loop {
            let state = process.state.load();
            let liveness = match state.stage {
                _ if !state.is(id) => return Ok(Dead),
                Stage::Execed if scope == Scope::AddressSpace => return Ok(Dead),
                Stage::Execed => self.of_execed(id, process, state, now)?,
                Stage::Forking | Stage::Forked => self.of_unborn(process, state, now)?,
                Stage::Claimed if self.lease(id, state) == Some(false) => Dead,
                Stage::Claimed | Stage::Vacant => Alive,
                Stage::Unwatched | Stage::Watched => self.of_running(id, process, state, scope)?,
            };
            if liveness != Dead {
                process.confirmed.store(if liveness == Alive { now } else { Tick(0) });
                return Ok(liveness);
            }
            // This fails if the record has moved on, and then what was read may be another's.
            let is_last = state.stage == Stage::Execed;
            let next = if is_last { state.at(Stage::Vacant) } else { process.after_end(id, state) };
            process.state.replace(state, next);
        }
    }

    fn lease(self, id: ProcessId, state: State) -> Option<bool> {
        state.has_lease.then(|| Lease::is_held(self.view, id.number()))?
    }

    /// Decides about an address space that has made a call.
    fn of_running(
        self,
        id: ProcessId,
        process: &Process,
        state: State,
        scope: Scope,
    ) -> Attempt<Liveness> {
        let (host, is_watched) = (process.host.load(), state.stage == Stage::Watched);
        let is_local = host.space.is(self.space);
        // A lease can outlast `waitpid` while a third process reads the dead one's /proc files.
        if is_local && process::is_gone(host.number) {
            return Ok(Dead);
        }
        let lease = self.lease(id, state);
        if lease == Some(false) {
            return Ok(Dead);
        }
        let is_silent = self.has_witness(id, process)?;
        // A lease also outlasts a pipe by a moment, and Linux has applied the adjustments by then.
        if lease.is_some() && (is_silent || !(is_watched || scope == Scope::Process)) {
            return Ok(Alive);
        }
        let birth = if process.pid() == host { process.birth() } else { Birth::default() };
        let by_pid = is_local.then(|| process::is_alive(host.number, birth)).flatten();
        Ok(match by_pid {
            Some(false) => Dead,
            _ if is_silent || !is_watched => Alive,
            // The main thread has ended, and did not announce that it would end alone. If no other
            // sign shows life, it has taken the address space with it.
            _ if lease.is_none() && (by_pid.is_none() || state.is_in_exec) => Dead,
            _ if process.timer() <= LONGEST_EXIT => Exiting,
            _ => Alive,
        })
    }

    /// Whether a robust word stands for `id`. If its watcher has ended, this chooses another thread.
    fn has_witness(self, id: ProcessId, process: &Process) -> Attempt<bool> {
        let has_one = || self.view.witness(id, Scope::AddressSpace).map(|it| it.is_some());
        let old = process.watcher.load();
        if old != ThreadId::NOBODY && !has_one()? {
            let runs = |&(thread, slot): &(ThreadId, &Slot)| {
                slot.process() == id && slot.is_watched() && slot.seems_to_run(thread)
            };
            let new = self.view.slots().find(|it| it.as_ref().map_or(true, runs)).transpose()?;
            process.watcher.replace(old, new.map_or(ThreadId::NOBODY, |it| it.0));
        }
        has_one()
    }

    /// Decides about a process whose first address space has ended.
    fn of_execed(
        self,
        id: ProcessId,
        process: &Process,
        state: State,
        now: Tick,
    ) -> Attempt<Liveness> {
        let (pid, birth) = (process.pid(), process.birth());
        let latest = self.of_successor(id, process, now)?;
        if latest == Alive {
            return Ok(Alive);
        }
        // The new program may have closed the exec lock's descriptor. A PID namespace above it, or
        // one that cannot be told from it, can still find the process by its birth.
        let is_found = |number: i32| {
            birth.matches(Birth::of(number)) == Some(true)
                && process::is_alive(number, birth) != Some(false)
        };
        let lives = if pid.space.is(self.space) {
            let may_have_gone_on = state.is_in_exec || process.host.load() != pid;
            process::is_alive(pid.number, birth).unwrap_or(may_have_gone_on || latest == Exiting)
        } else if latest == Exiting || (state.is_in_exec && exec::is_locked(self.view, pid, birth))
        {
            true
        } else if pid.space.differs_from(self.space) {
            state.is_in_exec && translate(pid, 0).is_some_and(is_found)
        } else {
            is_found(pid.number)
        };
        Ok(match (lives, latest) {
            (false, _) => Dead,
            (true, Exiting) => Exiting,
            (true, _) => Alive,
        })
    }

    /// Decides about the latest record that names `id` as its owner. If that has ended, this chooses
    /// another, since a supervisor calls from several for one process.
    fn of_successor(self, id: ProcessId, process: &Process, now: Tick) -> Attempt<Liveness> {
        loop {
            let old = process.successor.load();
            let liveness = self.inquire(old, Scope::AddressSpace, now)?;
            if liveness != Dead || old == ProcessId::NOBODY {
                return Ok(liveness);
            }
            let succeeds = |&(other, it): &(ProcessId, &Process)| {
                it.owner() == id && self.view.is_recorded(other)
            };
            let new = self.view.processes().find(|it| it.as_ref().map_or(true, succeeds));
            process.successor.replace(old, new.transpose()?.map_or(ProcessId::NOBODY, |it| it.0));
        }
    }

    /// Decides about a child that has not run yet. Its parent may have been killed during the fork,
    /// and `daemon` never says which child it made, so sometimes only time can tell.
    fn of_unborn(self, process: &Process, state: State, now: Tick) -> Attempt<Liveness> {
        let (child, age) = (process.pid(), process.timer());
        let is_orphan =
            || self.liveness(state.parent, Scope::AddressSpace, now).map(|it| it == Dead);
        let lives = match state.stage {
            Stage::Forking => age <= LONGEST_FORK || !is_orphan()?,
            _ if child.number != 0 && !child.space.differs_from(self.space) => {
                process::is_alive(child.number, Birth::default()) != Some(false)
                    && (age <= LONGEST_UNBORN || !is_orphan()?)
            }
            _ if child.number != 0 && !is_orphan()? => true,
            _ if age <= LONGEST_FORK => return Ok(Exiting),
            _ => false,
        };
        Ok(if lives { Alive } else { Dead })
    }
}
