//! Stops a tracee at each of its system calls, and makes chosen ones fail.

use std::mem::offset_of;

use super::{SYSCALL_STOP, Tracee, ptrace};

/// A system call that has not been made yet.
#[derive(Clone, Copy, Debug)]
pub struct SystemCall {
    pub number: i64,
    pub arguments: [u64; 3],
    /// Whether it is the one in which a blocking call falls asleep.
    pub is_sleep: bool,
}

/// What becomes of a system call.
pub enum Fate {
    Made,
    Fails(i32),
    /// The tracee is killed before it.
    Killed,
}

impl Tracee {
    /// Runs the rest of the traced call, and has `decide` choose the fate of each system call.
    pub fn decide_system_calls(&mut self, mut decide: impl FnMut(SystemCall) -> Fate) {
        // The stops come in pairs, on the way into a system call and out of it.
        while self.run_to_system_call() {
            let fate = decide(SystemCall {
                number: self.read(register!(orig_rax)) as i64,
                arguments: [register!(rdi), register!(rsi), register!(rdx)].map(|it| self.read(it)),
                is_sleep: self.is_futex_wait(register!(orig_rax)),
            });
            match fate {
                Fate::Made => _ = self.run_to_system_call(),
                Fate::Fails(errno) => {
                    self.write(register!(orig_rax), u64::MAX);
                    self.run_to_system_call();
                    self.write(register!(rax), -i64::from(errno) as u64);
                }
                Fate::Killed => return self.kill(),
            }
        }
    }

    /// Lets the actor go on from the end of the traced call, and returns that call's result.
    pub fn answer(&mut self) -> String {
        self.run_to_end();
        ptrace(libc::PTRACE_CONT, &self.actor, 0, 0);
        self.actor.answer()
    }

    fn run_to_system_call(&mut self) -> bool {
        while !self.has_ended && self.resume(libc::PTRACE_SYSCALL) != SYSCALL_STOP {}
        !self.has_ended
    }

    fn write(&self, register: usize, value: u64) {
        ptrace(libc::PTRACE_POKEUSER, &self.actor, register, value);
    }
}
