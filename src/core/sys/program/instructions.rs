//! The few instructions that tell where a system call's number comes from.
//!
//! x86 code is tried at every byte, since its instructions' boundaries are not known. That finds
//! some instructions that are not there, which at worst has a program traced for nothing.

use libc::{EM_386, EM_AARCH64, EM_X86_64};

/// A register's number, or [`STACK`].
pub type Place = u32;

/// The top of the stack, where i386 and Go's older convention pass a first argument.
pub const STACK: Place = 32;

/// Code is sifted this many bytes at a time, before anything is decoded.
pub const BLOCK: usize = 32;

/// `orr x0, xzr, #192`, which is how Go loads the one System V number of aarch64 that is a run of bits.
const LOAD_192: u32 = 0xb27a_07e0;

pub enum Instruction {
    /// Puts a constant in a place.
    Load(Place, u32),
    /// Copies a register to the one that holds a system call's number.
    Select(Place),
    SystemCall,
    /// Calls the code at this distance from the instruction's start.
    Call(isize),
    Jump(isize),
    Return,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Machine {
    X86_64,
    I386,
    Aarch64,
}

impl Machine {
    pub fn numbered(number: u16, is_64_bit: bool) -> Option<Self> {
        match (number, is_64_bit) {
            (EM_X86_64, true) => Some(Self::X86_64),
            (EM_386, false) => Some(Self::I386),
            (EM_AARCH64, true) => Some(Self::Aarch64),
            _ => None,
        }
    }

    /// Whether this is the number of a System V call, or of i386's `ipc`, which makes any of them.
    #[inline(always)]
    pub fn is_system_v(self, number: u32) -> bool {
        match self {
            Self::X86_64 => matches!(number, 29..=31 | 64..=71 | 220),
            Self::I386 => matches!(number, 117 | 393..=402 | 420),
            Self::Aarch64 => matches!(number, 186..=197),
        }
    }

    /// Whether an instruction that loads such a number may start in the block, which is followed by
    /// eight more bytes. It has no branches, so that it compiles to vector instructions.
    #[inline(always)]
    pub fn may_load_number(self, block: &[u8; BLOCK + 8]) -> bool {
        let within = |byte: u8, first: u8, last: u8| byte.wrapping_sub(first) <= last - first;
        let is_number = |low: u8| match self {
            Self::X86_64 => within(low, 29, 31) | within(low, 64, 71) | (low == 220),
            _ => (low == 117) | within(low, 137, 146) | (low == 164),
        };
        if self == Self::Aarch64 {
            let words = block.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
            return words.fold(false, |may, word| {
                may | ((word >> 5 & 0xffff).wrapping_sub(186) <= 11) | (word & !31 == LOAD_192)
            });
        }
        // An opcode of up to three bytes comes before the constant.
        (0..BLOCK).fold(false, |may, at| {
            let is_constant =
                |at: usize| is_number(block[at]) & ((block[at + 2] | block[at + 3]) == 0);
            let is_pushed = (block[at] == 0x6a) & is_number(block[at + 1]);
            may | is_pushed
                | (((block[at] == 0x68) | within(block[at], 0xb8, 0xbf)) & is_constant(at + 1))
                | ((block[at] == 0xc7) & (is_constant(at + 2) | is_constant(at + 3)))
        })
    }

    /// Whether this is the function by which i386 code learns its own address. It changes only the
    /// register that it returns that in.
    pub fn only_finds_address(self, function: &[u8]) -> bool {
        self == Self::I386 && matches!(function, [0x8b, _, 0x24, 0xc3, ..])
    }

    /// The distance between the places where an instruction may start.
    pub fn step(self) -> usize {
        if self == Self::Aarch64 { 4 } else { 1 }
    }

    /// The register that holds a system call's number.
    pub fn number_register(self) -> Place {
        if self == Self::Aarch64 { 8 } else { 0 }
    }

    /// Whether a function's first argument may be passed here, by C's convention or by Go's. On
    /// aarch64, Go's older one stores it from either of the first two registers.
    pub fn passes_first_argument(self, place: Place, is_go: bool) -> bool {
        const RDI: Place = 7;
        match self {
            Self::X86_64 if is_go => matches!(place, 0 | STACK),
            Self::X86_64 => place == RDI,
            Self::I386 => matches!(place, 0 | STACK),
            Self::Aarch64 => place == 0 || (is_go && place == 1),
        }
    }

    /// The instruction at `at`, and its length. For x86, one with a prefix is found at its opcode.
    #[inline(always)]
    pub fn decode(self, code: &[u8], at: usize) -> Option<(Instruction, usize)> {
        match self {
            Self::Aarch64 => {
                Some((aarch64(u32::from_le_bytes(*code.get(at..)?.first_chunk()?))?, 4))
            }
            _ => x86(code.get(at.checked_sub(1)?..)?.first_chunk()?, self == Self::X86_64),
        }
    }
}

/// `bytes` starts one byte before the opcode, where a REX prefix would name a higher register.
#[inline(always)]
fn x86(bytes: &[u8; 8], has_prefixes: bool) -> Option<(Instruction, usize)> {
    use Instruction::*;
    let high = |bit: u8| if has_prefixes && bytes[0] & (0xf0 | bit) == 0x40 | bit { 8 } else { 0 };
    let low = |byte: u8| Place::from(byte & 7);
    let small = |first, second| u32::from(u16::from_le_bytes([first, second]));
    Some(match bytes[1..] {
        // mov register, constant
        [opcode @ 0xb8..=0xbf, a, b, 0, 0, ..] => (Load(low(opcode) + high(1), small(a, b)), 5),
        [0xc7, to @ 0xc0..=0xc7, a, b, 0, 0, _] => (Load(low(to) + high(1), small(a, b)), 6),
        // mov [esp], constant
        [0xc7, 0x04, 0x24, a, b, 0, 0] => (Load(STACK, small(a, b)), 7),
        // push constant, and perhaps pop register
        [0x6a, value, to @ 0x58..=0x5f, ..] => (Load(low(to), value.into()), 3),
        [0x6a, value, ..] if !has_prefixes => (Load(STACK, value.into()), 2),
        [0x68, a, b, 0, 0, ..] if !has_prefixes => (Load(STACK, small(a, b)), 5),
        // xor eax, eax
        [0x31, 0xc0, ..] if high(1) == 0 => (Load(0, 0), 2),
        // mov eax, register
        [0x89, from, ..] if from & 0xc7 == 0xc0 && high(1) == 0 => {
            (Select(low(from >> 3) + high(4)), 2)
        }
        // syscall, int 0x80, and i386's call through the thread's control block
        [0x0f, 0x05, ..] | [0xcd, 0x80, ..] | [0x65, 0xff, 0x15, 0x10, 0, 0, 0] => (SystemCall, 2),
        [0xe9, a, b, c, d, ..] => (Jump(i32::from_le_bytes([a, b, c, d]) as isize + 5), 5),
        [0xe8, a, b, c, d, ..] => (Call(i32::from_le_bytes([a, b, c, d]) as isize + 5), 5),
        // A return is believed only before the padding that ends a function.
        [0xc3, 0xcc | 0x90, ..] | [0xc3, 0x66, 0x2e | 0x66 | 0x0f | 0x90, ..] => (Return, 1),
        [0xc3, 0x0f, 0x1f, ..] | [0xcc, 0xcc, ..] => (Return, 1),
        _ => return None,
    })
}

#[inline(always)]
fn aarch64(word: u32) -> Option<Instruction> {
    use Instruction::*;
    let to = word & 31;
    Some(match word {
        _ if word & 0x7fe0_0000 == 0x5280_0000 => Load(to, word >> 5 & 0xffff),
        _ if word & 0x7f80_03e0 == 0x3200_03e0 => {
            Load(to, if word - to == LOAD_192 { 192 } else { 0 })
        }
        _ if word & 0x7fe0_ffff == 0x2a00_03e8 => Select(word >> 16 & 31),
        0xd400_0001 => SystemCall,
        _ if word >> 26 == 0x05 => Jump(((word << 6) as i32 >> 4) as isize),
        _ if word >> 26 == 0x25 => Call(((word << 6) as i32 >> 4) as isize),
        0xd65f_03c0 => Return,
        _ => return None,
    })
}
