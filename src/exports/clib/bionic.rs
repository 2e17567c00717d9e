//! What is particular to bionic, the C library of Android 8 and later.
//!
//! The library for bionic is compiled for `linux-gnu` with `--cfg bionic`. Rust's Android targets
//! would have rustix make its system calls through libc, where they would meet our own hooks. So
//! this file corrects each place where bionic's interface differs from glibc's.

use super::elf::{Object, Rendezvous, dynamic_value};
use core::ffi::{c_int, c_void};
use core::mem::transmute;
use core::num::NonZero;
use core::ptr::null_mut;
use core::slice;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::sync::atomic::{AtomicU8, AtomicU32};
use libc::dl_phdr_info;
use once_cell::race::OnceNonZeroUsize;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use sysvshim_core::alias_export;
use sysvshim_core::sys::arch::THREAD_BLOCK;

/// A function that only the C library exports, and that nothing has a reason to wrap.
pub const LIBC_MARK: &str = "__libc_init";

/// bionic's stdio calls `write` through the symbol that we export.
pub const STREAMS_PASS_HOOKS: bool = true;

/// bionic's `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sigaction {
    pub sa_flags: c_int,
    pub sa_sigaction: usize,
    pub sa_mask: u64,
    pub sa_restorer: usize,
}

/// Where a `FILE` keeps its descriptor: after its position, two counts and its flags.
pub fn stream_descriptor() -> usize {
    size_of::<usize>() + 3 * size_of::<c_int>()
}

/// The start of the loader's list of objects.
///
/// Android's loader exports no name for the list, and only stores its address in the program's
/// `DT_DEBUG` entry. The auxiliary vector does not lead to the program if the loader was run as a
/// command, so the loader is asked. That takes its lock, but happens once, before `main`.
pub fn first_object() -> Option<&'static Object> {
    type Visit = unsafe extern "C" fn(&dl_phdr_info, usize, &mut usize) -> c_int;
    type Iterate = extern "C" fn(Visit, &mut usize) -> c_int;
    const DT_DEBUG: usize = 21;
    unsafe extern "C" fn visit(object: &dl_phdr_info, _: usize, found: &mut usize) -> c_int {
        // SAFETY: the loader describes a loaded object, whose headers lead to its dynamic section.
        unsafe {
            let headers = slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            let header = headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC);
            let section = header.map(|header| object.dlpi_addr.wrapping_add(header.p_vaddr));
            *found = section.and_then(|at| dynamic_value(at as _, DT_DEBUG)).unwrap_or(0);
        }
        (*found != 0).into()
    }
    static RENDEZVOUS: OnceNonZeroUsize = OnceNonZeroUsize::new();
    let find = || {
        let mut found = 0;
        // SAFETY: the name ends with a NUL, and the function of that name has this signature.
        let iterate = unsafe {
            transmute::<*const u8, Iterate>(redhook::ld_preload::dlsym_next("dl_iterate_phdr\0"))
        };
        iterate(visit, &mut found);
        NonZero::new(found).ok_or(())
    };
    // SAFETY: the entry holds the address of the loader's `r_debug`, which is never freed.
    unsafe { &*(RENDEZVOUS.get_or_try_init(find).ok()?.get() as *const Rendezvous) }.first
}

/// Whether a `clone` system call with these arguments comes from bionic's own `fork` or `_Fork`.
/// They make it through `syscall`, by when our hooks have already dealt with the fork.
pub fn is_own_fork([flags, _, _, _, child_tid, _]: [usize; 6]) -> bool {
    const FLAGS: c_int = libc::CLONE_CHILD_SETTID | libc::CLONE_CHILD_CLEARTID | libc::SIGCHLD;
    // SAFETY: it takes no arguments and changes nothing.
    let descriptor = unsafe { libc::pthread_self() } as usize;
    // A thread's descriptor holds its ID after two links.
    flags as c_int == FLAGS && child_tid == descriptor + 2 * size_of::<usize>()
}

// Before Android 10 the loader has no thread-local storage. So each thread's block is a mapping,
// which a pthread key points to. bionic's functions for keys take no lock and allocate nothing.

/// The key, or zero, which bionic never hands out and for which it finds no value.
static KEY: AtomicU32 = AtomicU32::new(0);

#[repr(align(64))]
struct Block([AtomicU8; THREAD_BLOCK]);

/// The block of every thread that has none of its own. No call is ever made with it.
static SPARE: Block = Block([const { AtomicU8::new(0) }; THREAD_BLOCK]);

#[inline(always)]
pub fn is_spare(block: *mut u8) -> bool {
    block == spare()
}

#[inline(always)]
fn spare() -> *mut u8 {
    SPARE.0.as_ptr().cast_mut().cast()
}

/// The calling thread's block if it has been made, and otherwise the spare one.
#[inline(always)]
pub fn existing_thread_block() -> *mut u8 {
    // SAFETY: bionic accepts any key.
    let block = unsafe { libc::pthread_getspecific(KEY.load(Acquire)) };
    if block.is_null() { spare() } else { block.cast() }
}

/// The calling thread's block, or the spare one if there is no memory or no key for it.
#[inline(always)]
pub fn thread_block() -> *mut u8 {
    match existing_thread_block() {
        block if is_spare(block) => make_thread_block().unwrap_or(block),
        block => block,
    }
}

/// A call from a later destructor makes the block again, and bionic then frees that one too.
#[cold]
#[inline(never)]
fn make_thread_block() -> Option<*mut u8> {
    unsafe extern "C" fn free(block: *mut c_void) {
        // SAFETY: the key no longer points to the block, and its thread is not inside a call.
        let _ = unsafe { munmap(block, THREAD_BLOCK) };
    }
    let (mut key, access) = (0, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: `free` suits every value that the key is given. The kernel chooses a free place.
    unsafe {
        if KEY.load(Acquire) == 0
            && libc::pthread_key_create(&raw mut key, Some(free)) == 0
            && KEY.compare_exchange(0, key, AcqRel, Acquire).is_err()
        {
            libc::pthread_key_delete(key);
        }
        let key = Some(KEY.load(Acquire)).filter(|&key| key != 0)?;
        let block = mmap_anonymous(null_mut(), THREAD_BLOCK, access, MapFlags::PRIVATE).ok()?;
        libc::pthread_setspecific(key, block);
        Some(block.cast())
    }
}

// Termux's headers give the System V functions these names.
alias_export!(libandroid_msgctl => msgctl, libandroid_msgget => msgget);
alias_export!(libandroid_msgrcv => msgrcv, libandroid_msgsnd => msgsnd);
alias_export!(libandroid_semctl => semctl, libandroid_semget => semget);
alias_export!(libandroid_semop => semop, libandroid_semtimedop => semtimedop);
alias_export!(libandroid_shmat => shmat, libandroid_shmctl => shmctl);
alias_export!(libandroid_shmdt => shmdt, libandroid_shmget => shmget);

// In a 64-bit process, bionic's two forms of this function are the same.
alias_export!(sigaction64 => sigaction);

// Code that was compiled for glibc calls these three functions, which bionic lacks.
alias_export!(__errno_location => __errno, bcmp => memcmp);

#[unsafe(no_mangle)]
extern "C" fn pthread_mutexattr_setrobust(_attributes: *mut c_void, _robustness: c_int) -> c_int {
    libc::ENOTSUP
}

core::arch::global_asm!(
    ".hidden __errno_location, bcmp, pthread_mutexattr_setrobust",
    // We hook these elsewhere, but a program that probes for one of them here must not find ours.
    // bionic has none of them, except for `statx` from Android 11 on. Before that, Android's filter
    // kills a program that makes the system call.
    ".hidden __open, __open64, __open64_2, __openat64_2, openat2, __realpath_chk, statx",
    ".hidden __xstat, __xstat64, __lxstat, __lxstat64, __fxstat, __fxstat64",
    ".hidden __fxstatat, __fxstatat64, eaccess, euidaccess, execveat, pivot_root, dlmopen",
    ".hidden __sigaction, __sysv_signal, sysv_signal, bsd_signal, ssignal",
    ".hidden pthread_cancel, pthread_setcancelstate, pthread_setcanceltype",
);
