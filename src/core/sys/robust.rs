//! A word in shared memory that the kernel flags when a thread ends, however it ends.
//!
//! The thread holds a robust mutex for life. The kernel flags it when the thread exits, is killed
//! or execs, and does so before `waitpid` returns. Others read the flag with one load.
//!
//! One ending escapes that: a thread other than the leader that execs takes over the leader's ID
//! first, so the kernel no longer sees it as the owner. Such threads hold a second mutex, whose
//! owner they rewrite to the leader's ID. That one is flagged in exactly this case.
//!
//! The kernel finds a mutex through the thread's own libc, so the holder's libc lays it out. That
//! is scratch space to everybody else, who are only told which of its words the kernel flags.
#![allow(unsafe_code)]

use super::arch::system_call;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};

const OWNER: u32 = libc::FUTEX_TID_MASK;
const WORDS: usize = 12;

const _: () = assert!(size_of::<libc::pthread_mutex_t>() <= size_of::<Mutex>());

#[repr(C, align(8))]
struct Mutex([AtomicU32; WORDS]);

impl Mutex {
    fn raw(&self) -> *mut libc::pthread_mutex_t {
        self.0.as_ptr().cast_mut().cast()
    }

    /// Returns which word names the owner.
    ///
    /// # Safety
    /// As for [`RobustWord::arm`].
    unsafe fn lock(&self, thread: i32) -> Option<usize> {
        // SAFETY: the attributes and the mutex are initialised before use, and the caller vouches
        // for what happens to the mutex afterwards.
        let is_locked = unsafe {
            let mut attributes = core::mem::zeroed();
            libc::pthread_mutexattr_init(&mut attributes) == 0
                && libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED)
                    == 0
                && libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST)
                    == 0
                && libc::pthread_mutex_init(self.raw(), &attributes) == 0
                && libc::pthread_mutex_trylock(self.raw()) == 0
        };
        // glibc has it first. musl has it second, after a type that may equal the thread's ID. Only
        // glibc repeats the ID in the third word.
        let is_owner = |at: usize| self.0[at].load(Acquire) == thread as u32;
        let index = if is_owner(2) { 0 } else { 1 };
        (is_locked && is_owner(index)).then_some(index)
    }
}

#[repr(C)]
pub struct RobustWord {
    /// Which word of each mutex the kernel flags.
    index: AtomicU32,
    is_exec_armed: AtomicU32,
    thread: Mutex,
    exec: Mutex,
}

impl RobustWord {
    #[inline(always)]
    fn word<'a>(&self, mutex: &'a Mutex) -> &'a AtomicU32 {
        &mutex.0[self.index.load(Acquire) as usize % 2]
    }

    /// Whether the thread that armed this has ended. False does not prove life: the kernel gives up
    /// on a robust list that the program has broken, or that is very long.
    #[inline(always)]
    pub fn is_flagged(&self) -> bool {
        let is_free = |mutex| self.word(mutex).load(Acquire) & OWNER == 0;
        is_free(&self.thread) || (self.is_exec_armed.load(Acquire) != 0 && is_free(&self.exec))
    }

    /// Has the kernel wake one waiter when it flags the word. Returns the word and the value to
    /// wait on, unless it is flagged already.
    pub fn watch(&self) -> Option<(&AtomicU32, u32)> {
        let word = self.word(&self.thread);
        let value = word.fetch_or(libc::FUTEX_WAITERS, SeqCst) | libc::FUTEX_WAITERS;
        (value & OWNER != 0).then_some((word, value))
    }

    /// Wakes one more of those who [watch](RobustWord::watch).
    pub fn wake_one(&self) {
        super::futex::wake_one(self.word(&self.thread));
    }

    /// Has the kernel flag this when the calling thread ends. Returns false if it will not. A
    /// filter may trap the attempt.
    ///
    /// # Safety
    /// Until the thread ends or calls [`RobustWord::disarm`], this must stay mapped, and nobody
    /// else may arm it: libc keeps list pointers in it.
    pub unsafe fn arm(&self, thread: i32) -> bool {
        self.is_exec_armed.store(0, Release);
        // musl registers its list when a thread first takes such a mutex.
        let is_possible = has_robust_list() || (is_known_to_libc(thread) && has_robust_list());
        // SAFETY: passed on to the caller.
        let index = is_possible.then(|| unsafe { self.thread.lock(thread) }).flatten();
        index.map(|index| self.index.store(index as u32, Release)).is_some()
    }

    /// Covers exec too.
    ///
    /// # Safety
    /// The calling thread has armed this, and will never disarm it.
    pub unsafe fn arm_for_exec(&self, thread: i32, leader: i32) {
        // SAFETY: the promise that `arm` was given now lasts until the thread ends.
        if thread != leader && unsafe { self.exec.lock(thread) }.is_some() {
            self.word(&self.exec).store(leader as u32, Release);
            self.is_exec_armed.store(1, Release);
        }
    }

    /// # Safety
    /// The calling thread has armed this.
    pub unsafe fn disarm(&self) {
        // SAFETY: it is a mutex that this thread holds.
        unsafe { libc::pthread_mutex_unlock(self.thread.raw()) };
    }
}

/// False in the child of `vfork` or of a raw `clone`, where libc still has its parent's thread ID.
pub fn is_known_to_libc(thread: i32) -> bool {
    let mutex = Mutex(Default::default());
    // SAFETY: the mutex is unlocked before it goes out of scope.
    unsafe {
        let is_known = mutex.lock(thread).is_some();
        libc::pthread_mutex_unlock(mutex.raw());
        is_known
    }
}

fn has_robust_list() -> bool {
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
