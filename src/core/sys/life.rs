//! A mark in shared memory that the kernel sets when a thread ends, however it ends.
//!
//! The thread holds a robust mutex for life. The kernel flags it when the thread exits, is killed
//! or execs, and does so before `waitpid` returns. Others read the flag with one load.
//!
//! One ending escapes that: a thread other than the leader that execs takes over the leader's ID
//! first, so the kernel no longer sees it as the owner. Such threads hold a second mutex, whose
//! owner they rewrite to the leader's ID. That one is flagged in exactly this case.
#![allow(unsafe_code)]

use super::arch::system_call;
use super::process;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

const OWNER: u32 = libc::FUTEX_TID_MASK;
const OWNER_DIED: u32 = libc::FUTEX_OWNER_DIED;

/// glibc's `pthread_mutex_t`, as words.
#[repr(C, align(8))]
struct Mutex([AtomicU32; size_of::<libc::pthread_mutex_t>() / 4]);

impl Mutex {
    const RECORDED_OWNER: usize = 2;
    const KIND: usize = 4;

    fn word(&self) -> &AtomicU32 {
        &self.0[0]
    }

    fn raw(&self) -> *mut libc::pthread_mutex_t {
        self.0.as_ptr() as *mut _
    }

    /// A fresh mutex is all zeroes but for its kind. Writing the kind at each use needs no
    /// agreement on who initialises, and keeps a damaged one from misleading glibc.
    fn try_lock(&self) -> bool {
        // SAFETY: the attributes and the model are initialised before use, and `self` is a valid
        // mutex of the model's kind that stays mapped while it is held.
        unsafe {
            let (mut attributes, model): (_, Self) = core::mem::zeroed();
            libc::pthread_mutexattr_init(&mut attributes);
            libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(model.raw(), &attributes);
            self.0[Self::KIND].store(model.0[Self::KIND].load(Acquire), Release);
            match libc::pthread_mutex_trylock(self.raw()) {
                libc::EOWNERDEAD => libc::pthread_mutex_consistent(self.raw()) == 0,
                result => result == 0,
            }
        }
    }
}

#[repr(C)]
pub struct Life {
    thread: Mutex,
    exec: Mutex,
    /// The thread for which `exec` is armed.
    exec_armed_by: AtomicU32,
}

impl Life {
    /// The ID of the living thread that holds this.
    #[inline]
    pub fn holder(&self) -> Option<i32> {
        let holder = self.thread.word().load(Acquire) & OWNER;
        let replaced = self.exec_armed_by.load(Acquire) == holder
            && self.exec.word().load(Acquire) & OWNER_DIED != 0;
        (holder != 0 && !replaced).then_some(holder as i32)
    }

    /// Makes the calling thread the holder, unless a living thread is.
    pub fn try_hold(&self) -> bool {
        let word = self.thread.word().load(Acquire);
        if self.holder().is_some() {
            return false;
        }
        self.bury(word);
        let held = self.thread.try_lock();
        if held {
            self.exec_armed_by.store(0, Release);
        }
        held
    }

    /// Arms the second mutex, for a holder that will never release this.
    pub fn watch_exec(&self, thread: i32, leader: i32) {
        if thread == leader {
            return;
        }
        self.exec.word().store(0, Release);
        if self.exec.try_lock() {
            self.exec.word().store(leader as u32, Release);
            self.exec_armed_by.store(thread as u32, Release);
        }
    }

    pub fn release(&self) {
        // SAFETY: `try_hold` made it a valid mutex; glibc refuses the call if we do not hold it.
        unsafe { libc::pthread_mutex_unlock(self.thread.raw()) };
    }

    /// Flags whoever seems to hold this. Nobody may really do so.
    pub fn bury_regardless(&self) {
        self.bury(self.thread.word().load(Acquire));
    }

    /// Flags a holder that no kernel will ever report on, because damage made it up.
    ///
    /// glibc records a holder twice. The records differ for a few instructions, in which the
    /// thread cannot fall asleep; so one that sleeps while they differ never took the mutex.
    pub fn bury_if_false(&self) {
        let word = self.thread.word().load(Acquire);
        let holder = (word & OWNER) as i32;
        let is_unconfirmed = || self.thread.0[Mutex::RECORDED_OWNER].load(Acquire) != word & OWNER;
        let is_idle =
            || holder == rustix::thread::gettid().as_raw_pid() || process::is_asleep(holder);
        if holder != 0
            && (process::is_gone(holder) || (is_unconfirmed() && is_idle() && is_unconfirmed()))
        {
            self.bury(word);
        }
    }

    fn bury(&self, word: u32) {
        let _ = self.thread.word().compare_exchange(word, OWNER_DIED, AcqRel, Acquire);
    }
}

/// Whether the kernel will flag the calling thread's robust mutexes.
pub fn is_watched() -> bool {
    let (mut head, mut length) = (0usize, 0usize);
    let query = [0, &raw mut head as usize, &raw mut length as usize, 0, 0, 0];
    // SAFETY: the first call writes two words of ours; the second is refused for its length.
    unsafe {
        match system_call(libc::SYS_get_robust_list, query) {
            0 => head != 0,
            _ => system_call(libc::SYS_set_robust_list, [0; 6]) == -i64::from(libc::EINVAL),
        }
    }
}
