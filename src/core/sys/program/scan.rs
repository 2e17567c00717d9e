//! Searching a program's code for System V calls that it makes without libc's help.
//!
//! Such a call loads its number as a constant. Soon afterwards it makes the system call, or passes
//! the number to a function like `syscall`, which makes whichever call it is given. A number that
//! is computed, or read from a table, is not found.

use super::elf::{Elf, Image};
use super::instructions::{BLOCK, Instruction, Machine, Place};

/// How many bytes may lie between a number's load and its use.
const CALL_SITE: usize = 128;
/// How far into a function like `syscall` its system call may be. musl's first saves its arguments.
const FUNCTION: usize = 512;
/// How many functions may pass the number on, each of which may first call one other. Go's `Syscall`
/// has wrappers for two calling conventions, and a C library has some for cancellation.
const GO_DEPTH: u32 = 6;
const C_DEPTH: u32 = 3;
const CALLS_FOLLOWED: usize = 2;

pub fn finds_call(elf: &Elf, image: &Image) -> bool {
    let Some(machine) = Machine::numbered(elf.machine(), elf.is_64_bit()) else {
        return elf.libraries(image).next().is_none();
    };
    let is_go = elf.is_go();
    elf.code(image).any(|code| {
        let mut search = Search { machine, code, is_go, dismissed: [0; 64] };
        // Naming the machine lets the compiler make a quick loop for each.
        match machine {
            Machine::X86_64 => search.finds_call(Machine::X86_64),
            Machine::I386 => search.finds_call(Machine::I386),
            Machine::Aarch64 => search.finds_call(Machine::Aarch64),
        }
    })
}

struct Search<'a> {
    machine: Machine,
    code: &'a [u8],
    is_go: bool,
    /// Some of the functions that are known not to be like `syscall`, such as the allocator.
    dismissed: [u32; 64],
}

/// A set of places, as bits.
type Places = u64;

impl Search<'_> {
    #[inline(always)]
    fn finds_call(&mut self, machine: Machine) -> bool {
        let code = self.code;
        let is_worth_decoding = |&start: &usize| {
            code[start..].first_chunk().is_none_or(|block| machine.may_load_number(block))
        };
        let blocks = (0..code.len()).step_by(BLOCK).filter(is_worth_decoding);
        let mut places = blocks.flat_map(|start| (start..start + BLOCK).step_by(machine.step()));
        places.any(|at| match machine.decode(code, at) {
            Some((Instruction::Load(place, number), length)) if machine.is_system_v(number) => {
                self.is_used(at + length, place)
            }
            _ => false,
        })
    }

    /// Whether the code from `start` on makes the system call whose number is in `place`.
    #[inline(never)]
    fn is_used(&mut self, start: usize, place: Place) -> bool {
        let mut holders: Places = 1 << place;
        match self.run(&mut (start..start + CALL_SITE), &mut holders) {
            Stop::SystemCall => holders >> self.machine.number_register() & 1 == 1,
            Stop::Call(function) | Stop::Jump(function) if holders >> place & 1 == 1 => {
                let known = function / 16 % self.dismissed.len();
                if !self.machine.passes_first_argument(place, self.is_go)
                    || self.dismissed[known] == function as u32
                {
                    return false;
                }
                self.dismissed[known] = function as u32;
                self.passes_on(function, if self.is_go { GO_DEPTH } else { C_DEPTH })
            }
            _ => false,
        }
    }

    /// Whether the function makes a system call whose number it does not choose itself.
    fn passes_on(&self, function: usize, depth: u32) -> bool {
        let mut rest = function..function + FUNCTION;
        for _ in 0..CALLS_FOLLOWED {
            let mut holders = Places::MAX;
            let stop = self.run(&mut rest, &mut holders);
            let mut chosen = (0..Places::BITS).filter(|place| holders >> place & 1 == 0);
            match stop {
                Stop::SystemCall => return holders >> self.machine.number_register() & 1 == 1,
                Stop::Call(_) | Stop::Jump(_)
                    if chosen.any(|it| self.machine.passes_first_argument(it, self.is_go)) =>
                {
                    break;
                }
                Stop::Jump(next) => return depth > 1 && self.passes_on(next, depth - 1),
                Stop::Call(next) if depth > 1 && self.passes_on(next, depth - 1) => return true,
                Stop::Call(_) => {}
                Stop::End => break,
            }
        }
        false
    }

    /// Reads instructions from the start of `rest` up to one that leaves, and keeps track of the
    /// places that may hold the number.
    fn run(&self, rest: &mut core::ops::Range<usize>, holders: &mut Places) -> Stop {
        let number = self.machine.number_register();
        while rest.start < rest.end {
            let at = rest.start;
            rest.start += self.machine.step();
            let Some((instruction, length)) = self.machine.decode(self.code, at) else { continue };
            match instruction {
                Instruction::Load(place, _) => *holders &= !(1 << place),
                Instruction::Select(from) => {
                    *holders = *holders & !(1 << number) | (*holders >> from & 1) << number;
                }
                Instruction::SystemCall => return Stop::SystemCall,
                Instruction::Call(distance) | Instruction::Jump(distance) => {
                    // A distance that leads out of the code shows that this is no instruction.
                    let target = at.checked_add_signed(distance).filter(|&it| it < self.code.len());
                    let Some(target) = target else { continue };
                    rest.start = at + length;
                    if let Instruction::Jump(_) = instruction {
                        return Stop::Jump(target);
                    } else if !self.machine.only_finds_address(&self.code[target..]) {
                        return Stop::Call(target);
                    }
                }
                Instruction::Return => break,
            }
            rest.start = at + length;
        }
        Stop::End
    }
}

enum Stop {
    SystemCall,
    Call(usize),
    Jump(usize),
    End,
}
