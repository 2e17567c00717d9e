//! A word in shared memory that the kernel flags when a thread ends, however it ends.
//!
//! The thread holds a robust mutex for life. The kernel flags it when the thread exits, is killed
//! or execs, and does so before `waitpid` returns. Others read the flag with one load.
//!
//! A process's word is on the list of its main thread, which is flagged at every exit and exec. The
//! kernel flags no word of another thread that execs, since that takes over the main thread's ID.
//!
//! The kernel finds a mutex through the thread's own libc, so the holder's libc lays it out. That
//! is scratch space to everybody else, who are only told which of its words the kernel flags.
#![allow(unsafe_code)]

use super::arch::system_call;
use super::trap::is_filtered;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize};

const OWNER: u32 = libc::FUTEX_TID_MASK;
const WORDS: usize = 12;
/// glibc and musl both keep the links of a robust mutex at these offsets.
const PREVIOUS: usize = 24;
const NEXT: usize = 32;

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
        // SAFETY: passed on to the caller.
        (!has_libc_lost_the_id() && unsafe { self.try_lock() }).then(|| self.owner_index(thread))?
    }

    /// # Safety
    /// As for [`RobustWord::arm`].
    unsafe fn try_lock(&self) -> bool {
        // SAFETY: the attributes and the mutex are initialised before use, and the caller vouches
        // for what happens to the mutex afterwards.
        unsafe {
            let mut attributes = core::mem::zeroed();
            libc::pthread_mutexattr_init(&mut attributes) == 0
                && libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED)
                    == 0
                && libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST)
                    == 0
                && libc::pthread_mutex_init(self.raw(), &attributes) == 0
                && libc::pthread_mutex_trylock(self.raw()) == 0
        }
    }

    fn owner_index(&self, thread: i32) -> Option<usize> {
        // glibc has it first. musl has it second, after a type that may equal the thread's ID. Only
        // glibc repeats the ID in the third word.
        let is_owner = |at: usize| self.0[at].load(Acquire) == thread as u32;
        let index = if is_owner(2) { 0 } else { 1 };
        is_owner(index).then_some(index)
    }
}

#[repr(C)]
pub struct RobustWord {
    /// Which word of the mutex the kernel flags.
    index: AtomicU32,
    /// For a process's word, this is the low half of the address of the list that it is on.
    list: AtomicU32,
    mutex: Mutex,
}

/// The start of a thread's robust list, as the kernel's ABI lays it out.
#[repr(C)]
struct ListHead {
    first: AtomicUsize,
    /// How far the word of each mutex lies from its link.
    futex_offset: isize,
}

impl RobustWord {
    #[inline(always)]
    pub fn futex(&self) -> &AtomicU32 {
        &self.mutex.0[self.index.load(Acquire) as usize % 2]
    }

    /// Whether the thread that armed this has ended. False does not prove life: the kernel gives up
    /// on a robust list that the program has broken, or that is very long.
    #[inline(always)]
    pub fn is_flagged(&self) -> bool {
        self.futex().load(Acquire) & OWNER == 0
    }

    /// Has the kernel wake one waiter when it flags the word. Returns the value to wait on, unless the
    /// word is flagged already.
    pub fn watch(&self) -> Option<u32> {
        let mut value = self.futex().load(Acquire);
        if value & libc::FUTEX_WAITERS == 0 {
            value = self.futex().fetch_or(libc::FUTEX_WAITERS, SeqCst) | libc::FUTEX_WAITERS;
        }
        (value & OWNER != 0).then_some(value)
    }

    /// Whether the word still has the `value` that [`RobustWord::watch`] returned.
    pub fn is_still(&self, value: u32) -> bool {
        self.futex().load(Acquire) == value
    }

    /// Wakes one more of those who [watch](RobustWord::watch).
    pub fn wake_one(&self) {
        super::futex::wake_one(self.futex());
    }

    /// Has the kernel flag this when the calling thread ends. Returns false if it will not. A
    /// filter may trap the attempt.
    ///
    /// # Safety
    /// Until the thread ends or calls [`RobustWord::disarm`], this must stay mapped, and nobody
    /// else may arm it: libc keeps list pointers in it.
    pub unsafe fn arm(&self, thread: i32) -> bool {
        // musl registers its list when a thread first takes such a mutex.
        let is_possible = has_robust_list() || (!is_unknown_to_libc(thread) && has_robust_list());
        // SAFETY: passed on to the caller.
        let index = is_possible.then(|| unsafe { self.mutex.lock(thread) }).flatten();
        index.map(|index| self.index.store(index as u32, Release)).is_some()
    }

    /// Has the kernel flag this when the main thread, `leader`, ends. Returns false if it will not.
    ///
    /// # Safety
    /// This must stay mapped, and nobody else may arm it, until the address space ends. The calling
    /// thread must have armed another word, which shows that no filter forbids it.
    pub unsafe fn arm_for_process(&self, thread: i32, leader: i32) -> bool {
        // SAFETY: passed on to the caller.
        let index =
            unsafe { if thread == leader { self.mutex.lock(thread) } else { self.lend(leader) } };
        if let Some(index) = index {
            // The mutex is first on the list, so its backward link is the list's head.
            self.list.store(self.mutex.0[PREVIOUS / 4].load(Acquire), Release);
            self.index.store(index as u32, Release);
        }
        index.is_some()
    }

    /// Whether the main thread `leader` still has the list that this process's word was put on. The
    /// kernel takes the list away when the thread ends, even if it cannot walk it.
    pub fn is_still_listed(&self, leader: i32) -> bool {
        !is_filtered()
            && robust_list(leader).is_ok_and(|it| it != 0 && it as u32 == self.list.load(Acquire))
    }

    /// Puts the mutex on the robust list of `leader`, another thread, if that list is empty.
    ///
    /// libc only ever writes to the links of a neighbour on that list.
    /// So the worst that a race with `leader` can do is to drop our mutex from the list, which is no
    /// worse than a broken list.
    ///
    /// # Safety
    /// As for [`RobustWord::arm_for_process`].
    unsafe fn lend(&self, leader: i32) -> Option<usize> {
        let address = robust_list(leader).ok().filter(|&address| address != 0)?;
        // SAFETY: the kernel has named the list's head, which libc keeps as long as the thread.
        let head = unsafe { &*(address as *const ListHead) };
        let index = [0, 4].iter().position(|&at| NEXT as isize + head.futex_offset == at)?;
        self.mutex.0.iter().for_each(|word| word.store(0, Release));
        self.mutex.0[index].store(leader as u32, Release);
        for link in [PREVIOUS / 4, NEXT / 4] {
            self.mutex.0[link].store(address as u32, Release);
            self.mutex.0[link + 1].store((address >> 32) as u32, Release);
        }
        let is_listed =
            head.first.compare_exchange(address, self.mutex.raw().addr() + NEXT, SeqCst, SeqCst);
        // A thread that has ended meanwhile has no list.
        (is_listed.is_ok() && robust_list(leader) == Ok(address)).then_some(index)
    }

    /// # Safety
    /// The calling thread has armed this.
    pub unsafe fn disarm(&self) {
        // SAFETY: it is a mutex that this thread holds.
        unsafe { libc::pthread_mutex_unlock(self.mutex.raw()) };
    }
}

/// Whether libc has another ID for the calling thread, as in the child of `vfork` or of a raw `clone`.
pub fn is_unknown_to_libc(thread: i32) -> bool {
    if has_libc_lost_the_id() {
        return true;
    }
    let mutex = Mutex(Default::default());
    // SAFETY: the mutex is unlocked before it goes out of scope.
    unsafe {
        let is_locked = mutex.try_lock();
        let is_unknown = is_locked && mutex.owner_index(thread).is_none();
        libc::pthread_mutex_unlock(mutex.raw());
        is_unknown
    }
}

/// Old versions of glibc set a thread's ID to -1 when it clones with `CLONE_VM`. They can then lock a
/// robust mutex but not unlock it, which would leave it on the list. A plain mutex shows that ID.
fn has_libc_lost_the_id() -> bool {
    let mutex = Mutex(Default::default());
    // SAFETY: zeroes are an unlocked plain mutex, which is on no list and may be left locked.
    unsafe { libc::pthread_mutex_trylock(mutex.raw()) };
    mutex.0[2].load(Acquire) == u32::MAX
}

/// The address of the robust list of a thread, which is zero if it has none.
fn robust_list(thread: i32) -> Result<usize, i64> {
    let (mut head, mut length) = (0usize, 0usize);
    let query = [thread as usize, &raw mut head as usize, &raw mut length as usize, 0, 0, 0];
    // SAFETY: the kernel writes two words of ours.
    match unsafe { system_call(libc::SYS_get_robust_list, query) } {
        0 => Ok(head),
        errno => Err(errno),
    }
}

fn has_robust_list() -> bool {
    // SAFETY: the call is refused for its length.
    let is_known = || unsafe { system_call(libc::SYS_set_robust_list, [0; 6]) };
    robust_list(0).map_or_else(|_| is_known() == -i64::from(libc::EINVAL), |head| head != 0)
}
