//! Processes, as owners of what must outlast a thread and an exec.
//!
//! An owner names a witness: any one of its threads. While the witness runs, the process does,
//! and checking that takes no system call. Once it has gone, the kernel is asked.

use crate::Result;
use crate::members::thread::{Thread, ThreadId};
use crate::namespace::{Caller, Cause, Field, View, shared};
use crate::sys::process::{self, Birth};

shared! {
    pub struct Process {
        pub pid: Field<i32>,
        era: Field<u32>,
        inode: Field<u64>,
        tick: Field<u64>,
    }
}

impl Process {
    /// Describes the calling process, but not its birth, which is slow to find and seldom needed.
    pub(crate) fn begin(&self, view: &View) {
        self.pid.put(rustix::process::getpid().as_raw_pid());
        self.era.put(view.header().world.era.get());
        self.inode.put(0);
        self.tick.put(0);
    }

    fn birth(&self) -> Birth {
        Birth { inode: self.inode.get(), tick: self.tick.get() }
    }

    fn is(&self, other: &Self) -> bool {
        self.pid.get() == other.pid.get()
            && self.era.get() == other.era.get()
            && self.birth().matches(other.birth())
    }
}

shared! {
    pub struct Owner {
        witness: Field<ThreadId>,
        process: Process,
    }
}

impl Owner {
    pub fn pid(&self) -> i32 {
        self.process.pid.get()
    }

    #[inline(always)]
    pub fn is_witnessed_by(&self, token: ThreadId) -> bool {
        self.witness.get() == token
    }

    /// Whether this is the process of `thread`, which has [identified](Caller::identify) itself.
    #[inline]
    pub fn is_process_of(&self, thread: &Thread) -> bool {
        self.process.is(&thread.process)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.process.is(&other.process)
    }

    /// Makes this the process of `thread`, which has identified itself.
    pub fn assign(&self, caller: &Caller, thread: &Thread, token: ThreadId) {
        self.witness.set(caller, token);
        self.process.pid.set(caller, thread.process.pid.get());
        self.process.era.set(caller, thread.process.era.get());
        self.process.inode.set(caller, thread.process.inode.get());
        self.process.tick.set(caller, thread.process.tick.get());
    }

    /// Needs the lock that guards the owner, because it may choose a new witness.
    #[inline(always)]
    pub fn is_alive(&self, view: &View) -> Result<bool> {
        Ok(self.witness.get().living(view)?.is_some() || self.find_witness(view))
    }

    #[cold]
    fn find_witness(&self, view: &View) -> bool {
        // Found first: if the process is alive afterwards, its pid had not been reused.
        let witness = view.find_thread(self.pid(), |_| true);
        let is_alive = self.is_known_to_kernel(view);
        if is_alive {
            self.witness.put(witness);
        }
        is_alive
    }

    /// The same answer as [`Owner::is_alive`], with no lock and no change.
    pub fn seems_alive(&self, view: &View) -> bool {
        matches!(self.witness.get().living(view), Ok(Some(_))) || self.is_known_to_kernel(view)
    }

    fn is_known_to_kernel(&self, view: &View) -> bool {
        self.process.era.get() == view.header().world.era.get()
            && process::is_alive(self.pid(), self.process.birth())
    }
}

impl Caller<'_> {
    /// Records the birth of the caller's process in its slot, once.
    #[inline(always)]
    pub fn identify(&self) -> Result<()> {
        if self.thread.process.birth() == Birth::default() { self.record_birth() } else { Ok(()) }
    }

    #[cold]
    fn record_birth(&self) -> Result<()> {
        let birth = Birth::own()
            .ok_or_else(|| self.namespace.files.report(Cause::CannotFollowProcesses))?;
        self.thread.process.inode.put(birth.inode);
        self.thread.process.tick.put(birth.tick);
        Ok(())
    }
}
