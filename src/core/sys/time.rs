//! The kernel's clocks. libc's functions are passed by, since another preload may fake them.
#![allow(unsafe_code)]

use super::arch::system_call;
use super::vdso;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use libc::{c_int, clockid_t, timespec};

/// A duration, or a reading of the monotonic clock.
pub type Nanoseconds = u64;

pub const MICROSECOND: Nanoseconds = 1000;
pub const MILLISECOND: Nanoseconds = 1000 * MICROSECOND;
pub const SECOND: Nanoseconds = 1000 * MILLISECOND;

type ClockGettime = unsafe extern "C" fn(clockid_t, *mut timespec) -> c_int;
type Time = unsafe extern "C" fn(*mut i64) -> i64;
type GetCpu = unsafe extern "C" fn(&mut u32, usize, usize);

/// The address of the vDSO's function `name`, or else of `fallback`, kept in `cache`.
#[inline(always)]
fn function(cache: &AtomicUsize, name: &str, fallback: usize) -> usize {
    #[cold]
    fn find(cache: &AtomicUsize, name: &str, fallback: usize) -> usize {
        let address = vdso::function(name).unwrap_or(fallback);
        cache.store(address, Relaxed);
        address
    }
    match cache.load(Relaxed) {
        0 => find(cache, name, fallback),
        address => address,
    }
}

#[inline]
fn read(clock: clockid_t) -> Nanoseconds {
    let time = read_parts(clock);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

#[inline(always)]
fn read_parts(clock: clockid_t) -> timespec {
    unsafe extern "C" fn ask(clock: clockid_t, time: *mut timespec) -> c_int {
        let arguments = [clock as usize, time as usize, 0, 0, 0, 0];
        // SAFETY: the caller passes a `timespec` to write.
        unsafe { system_call(libc::SYS_clock_gettime, arguments) as c_int }
    }
    static CACHE: AtomicUsize = AtomicUsize::new(0);
    let address = function(&CACHE, "clock_gettime", ask as *const () as usize);
    let mut time = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: either function has this signature, and `time` is writable.
    unsafe { core::mem::transmute::<usize, ClockGettime>(address)(clock, &mut time) };
    time
}

pub fn now() -> Nanoseconds {
    read(libc::CLOCK_MONOTONIC)
}

/// The time of day, to a few milliseconds. It is cheaper than [`now`], and no time namespace
/// shifts it, so that processes can compare readings.
pub fn coarse() -> Nanoseconds {
    read(libc::CLOCK_REALTIME_COARSE)
}

/// When the system started, in seconds since 1970. Setting the clock moves it.
pub fn boot_time() -> u64 {
    read(libc::CLOCK_REALTIME).saturating_sub(read(libc::CLOCK_BOOTTIME)) / SECOND
}

/// Seconds since 1970, from the coarse clock that the kernel stamps objects with.
#[inline(always)]
pub fn timestamp() -> i64 {
    unsafe extern "C" fn derive(_: *mut i64) -> i64 {
        read_parts(libc::CLOCK_REALTIME_COARSE).tv_sec
    }
    static CACHE: AtomicUsize = AtomicUsize::new(0);
    let address = function(&CACHE, "time", derive as *const () as usize);
    // SAFETY: either function has this signature, and accepts a null pointer.
    unsafe { core::mem::transmute::<usize, Time>(address)(core::ptr::null_mut()) }
}

/// Lets a moment pass without giving up the CPU.
#[inline(never)]
pub fn pause(times: u32) {
    (0..times).for_each(|_| core::hint::spin_loop());
}

pub fn current_cpu() -> usize {
    unsafe extern "C" fn ask(cpu: &mut u32, _: usize, _: usize) {
        // SAFETY: takes no arguments and changes nothing.
        *cpu = unsafe { libc::sched_getcpu() } as u32;
    }
    static CACHE: AtomicUsize = AtomicUsize::new(0);
    let (address, mut cpu) = (function(&CACHE, "getcpu", ask as *const () as usize), 0);
    // SAFETY: either function takes these arguments, and the last two may be null.
    unsafe { core::mem::transmute::<usize, GetCpu>(address)(&mut cpu, 0, 0) };
    cpu as usize
}
