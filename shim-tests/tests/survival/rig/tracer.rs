//! Stops an actor after any chosen instruction of a call.
//!
//! Stepping to each of n points would take n²/2 steps. So one run is stepped through to learn the
//! call's [`Trace`], and later runs leap along it with a hardware breakpoint.
#![allow(unsafe_code)]

use std::collections::{HashMap, HashSet};
use std::ffi::{c_int, c_uint};
use std::io;
use std::mem::offset_of;

use shim_tests::wait_until;

pub use self::system_calls::{Fate, SystemCall};
use super::Actor;

const SYSCALL_INSTRUCTION: u16 = 0x050f;
const SYSCALL_STOP: c_int = libc::SIGTRAP | 0x80;
const BREAKPOINT_ADDRESS: usize = offset_of!(libc::user, u_debugreg);
const BREAKPOINT_CONTROL: usize = BREAKPOINT_ADDRESS + 7 * size_of::<u64>();

macro_rules! register {
    ($name:ident) => {
        offset_of!(libc::user_regs_struct, $name)
    };
}

// After the macro, which it uses.
mod system_calls;

/// For each point of a call, the address of the instruction that comes next. At point 0 nothing has
/// run. An instruction with a `rep` prefix counts once, and so does reading the clock, which
/// starts again whenever it is slowed down.
#[derive(Debug)]
pub struct Trace {
    addresses: Vec<u64>,
    /// For each point, where the last leap of the shortest route to it starts.
    reached_from: Vec<usize>,
}

impl Trace {
    /// A breakpoint stops at the first visit, so a leap starts after the previous visit.
    fn new(addresses: Vec<u64>) -> Self {
        let mut last_visits = HashMap::from([(addresses[0], 0)]);
        let mut reached_from = vec![0];
        // Points, with the leaps that each takes, that are cheaper than every later one.
        let mut starts = vec![(0, 0)];
        for (point, &address) in addresses.iter().enumerate().skip(1) {
            let last_visit = last_visits.insert(address, point);
            let (start, leaps) =
                starts[starts.partition_point(|start| Some(start.0) <= last_visit)];
            reached_from.push(start);
            starts.truncate(starts.partition_point(|start| start.1 <= leaps));
            starts.push((point, leaps + 1));
        }
        Self { addresses, reached_from }
    }

    pub fn points(&self) -> usize {
        self.addresses.len()
    }

    pub fn address(&self, point: usize) -> u64 {
        self.addresses[point]
    }

    /// The breakpoints that lead to `point`, one after the other.
    fn route_to(&self, point: usize) -> impl Iterator<Item = u64> {
        let back = std::iter::successors(Some(point), |&point| Some(self.reached_from[point]));
        let route: Vec<_> = back.take_while(|&point| point > 0).collect();
        route.into_iter().rev().map(|point| self.addresses[point])
    }
}

/// An actor that is stopped inside a call. Dropping it kills the actor.
pub struct Tracee {
    pub actor: Actor,
    /// Whether the trace ends where the call would fall asleep.
    pub ends_at_sleep: bool,
    pending_signal: c_int,
    has_ended: bool,
    is_dead: bool,
}

impl Tracee {
    /// Stops the actor just before the call that `command` makes.
    pub fn before(mut actor: Actor, command: &str) -> Self {
        let options = libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL;
        ptrace(libc::PTRACE_SEIZE, &actor, 0, options as u64);
        actor.begin(&format!("traced {command}"));
        let mut tracee = Self {
            actor,
            ends_at_sleep: false,
            pending_signal: 0,
            has_ended: false,
            is_dead: false,
        };
        assert_eq!(libc::WSTOPSIG(tracee.wait()), libc::SIGSTOP);
        tracee
    }

    /// Lets the call run until it sleeps in the kernel. It stops again when it wakes.
    pub fn put_to_sleep(&mut self) {
        self.ends_at_sleep = true;
        self.run_to_end();
        assert!(self.is_futex_wait(register!(orig_rax)), "the call did not block");
        (self.ends_at_sleep, self.has_ended) = (false, false);
        ptrace(libc::PTRACE_SYSCALL, &self.actor, 0, 0);
        wait_until("the victim sleeps", || {
            self.actor.is_in_state('S') || self.actor.is_in_state('t')
        });
    }

    /// Waits for that stop, where the trace starts. False means that it woke by itself, too early.
    pub fn was_woken(&mut self) -> bool {
        self.wait();
        self.read(register!(rax)) as c_int != -libc::ETIMEDOUT
    }

    /// Runs up to the first system call whose number and second argument are `wanted`.
    pub fn run_until(&mut self, wanted: impl Fn(i64, u64) -> bool) {
        while self.resume(libc::PTRACE_SYSCALL) != SYSCALL_STOP
            || !wanted(self.read(register!(orig_rax)) as i64, self.read(register!(rsi)))
        {
            assert!(!self.has_ended, "the call ended first");
        }
    }

    /// Lets the call end, and returns its answer.
    pub fn finish(&mut self) -> String {
        self.run_to_end();
        ptrace(libc::PTRACE_CONT, &self.actor, 0, 0);
        self.actor.answer()
    }

    pub fn run_to_end(&mut self) {
        while !self.has_ended {
            self.run();
        }
    }

    /// Steps through the rest of the call, or through `most` instructions of it.
    pub fn step(&mut self, most: usize) -> Trace {
        self.step_and_tell(most, |_, _| ())
    }

    /// Steps through the rest of the call. Returns its trace, and the addresses of the instructions
    /// that were never seen to enter the kernel, or to change what `shared_state` returns.
    pub fn idle_instructions<T: PartialEq>(
        &mut self,
        mut shared_state: impl FnMut() -> T,
    ) -> (Trace, HashSet<u64>) {
        let (mut state, mut is_idle) = (shared_state(), HashMap::new());
        let trace = self.step_and_tell(usize::MAX, |tracee, address| {
            let idles = is_idle.entry(address).or_insert_with(|| !tracee.is_system_call(address));
            let before = std::mem::replace(&mut state, shared_state());
            *idles &= before == state;
        });
        let idle = is_idle.into_iter().filter_map(|(address, idles)| idles.then_some(address));
        (trace, idle.collect())
    }

    /// `tell` is given the address of each instruction that has run.
    fn step_and_tell(&mut self, most: usize, mut tell: impl FnMut(&Self, u64)) -> Trace {
        let clock = self.actor.vdso();
        let mut addresses = vec![self.read(register!(rip))];
        while addresses.len() <= most && !self.has_ended {
            self.resume(libc::PTRACE_SINGLESTEP);
            if clock.contains(&self.read(register!(rip))) {
                let stack = self.read(register!(rsp)) as usize;
                self.run_through([self.peek(libc::PTRACE_PEEKDATA, stack)]);
            }
            tell(self, addresses[addresses.len() - 1]);
            let address = self.read(register!(rip));
            if addresses.last() != Some(&address) {
                addresses.push(address);
            }
            self.has_ended |= self.ends_at_sleep && self.is_about_to_sleep(address);
        }
        Trace::new(addresses)
    }

    /// Says whether it arrived: a call may take another path than the one that was learnt.
    pub fn leap_to(&mut self, trace: &Trace, point: usize) -> bool {
        self.run_through(trace.route_to(point))
    }

    fn run_through(&mut self, route: impl IntoIterator<Item = u64>) -> bool {
        let arrived = route.into_iter().enumerate().all(|(leap, address)| {
            ptrace(libc::PTRACE_POKEUSER, &self.actor, BREAKPOINT_ADDRESS, address);
            if leap == 0 {
                ptrace(libc::PTRACE_POKEUSER, &self.actor, BREAKPOINT_CONTROL, 1);
            }
            while !self.has_ended && self.run() != libc::SIGTRAP {}
            self.read(register!(rip)) == address
        });
        ptrace(libc::PTRACE_POKEUSER, &self.actor, BREAKPOINT_CONTROL, 0);
        arrived
    }

    pub fn kill(&mut self) {
        if !self.is_dead {
            self.actor.signal(rustix::process::Signal::KILL);
            while libc::WIFSTOPPED(self.wait()) {}
        }
    }

    fn run(&mut self) -> c_int {
        let request = if self.ends_at_sleep { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
        let stop = self.resume(request);
        self.has_ended |= stop == SYSCALL_STOP && self.is_futex_wait(register!(orig_rax));
        stop
    }

    fn resume(&mut self, request: c_uint) -> c_int {
        let signal = std::mem::take(&mut self.pending_signal);
        ptrace(request, &self.actor, 0, signal as u64);
        let status = self.wait();
        assert!(!self.is_dead, "the victim died by itself, with status {status:#x}");
        let stop = libc::WSTOPSIG(status);
        match stop {
            libc::SIGSTOP => self.has_ended = true,
            libc::SIGALRM => panic!("the victim hung at {:#x}", self.read(register!(rip))),
            libc::SIGTRAP | SYSCALL_STOP => {}
            other => self.pending_signal = other,
        }
        stop
    }

    fn is_about_to_sleep(&self, address: u64) -> bool {
        self.is_futex_wait(register!(rax)) && self.is_system_call(address)
    }

    fn is_system_call(&self, address: u64) -> bool {
        self.peek(libc::PTRACE_PEEKTEXT, address as usize) as u16 == SYSCALL_INSTRUCTION
    }

    fn is_futex_wait(&self, call_register: usize) -> bool {
        let operation = || self.read(register!(rsi)) as c_int & libc::FUTEX_CMD_MASK;
        match self.read(call_register) as i64 {
            libc::SYS_futex => matches!(operation(), libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET),
            // With no words, it only asks whether the kernel has the call.
            libc::SYS_futex_waitv => self.read(register!(rsi)) != 0,
            _ => false,
        }
    }

    fn read(&self, register: usize) -> u64 {
        self.peek(libc::PTRACE_PEEKUSER, register)
    }

    fn peek(&self, request: c_uint, address: usize) -> u64 {
        let mut word = 0;
        ptrace(request, &self.actor, address, &raw mut word as u64);
        word
    }

    fn wait(&mut self) -> c_int {
        let mut status = 0;
        // SAFETY: `status` outlives the call.
        let waited = unsafe { libc::waitpid(self.actor.pid, &mut status, libc::__WALL) };
        self.is_dead = waited < 0 || !libc::WIFSTOPPED(status);
        status
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        self.kill();
    }
}

fn ptrace(request: c_uint, actor: &Actor, address: usize, data: u64) {
    // SAFETY: of the requests made here only peeks write to this process, to a word of `peek`'s.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, actor.pid, address, data) };
    assert_eq!(result, 0, "ptrace request {request}: {}", io::Error::last_os_error());
}

#[test]
fn every_route_ends_at_its_point() {
    let trace = Trace::new(b"abcbcbdefdefgabcbchdefi".map(u64::from).to_vec());
    for point in 0..trace.points() {
        let next_visit = |here: usize, address| {
            here + 1 + trace.addresses[here + 1..].iter().position(|&it| it == address).unwrap()
        };
        assert_eq!(trace.route_to(point).fold(0, next_visit), point);
    }
}
