//! 64-bit Arm.

use core::arch::{asm, global_asm};
use core::sync::atomic::AtomicU8;
use libc::{c_long, mcontext_t};

/// How an ELF header names this processor.
pub const ELF_MACHINE: u16 = libc::EM_AARCH64;

/// Keeps its contents on pages of their own, whatever the page size.
#[repr(align(65536))]
pub struct PageAligned<T>(pub T);

/// 4, 16 or 64 KiB, as the kernel was built.
#[inline]
pub fn page_size() -> usize {
    // SAFETY: it reads a table that the loader finds before any library's code runs.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// How many of a pointer's top bits are not part of its address. Android tags heap pointers there.
pub const TAG_BITS: u32 = 8;

/// The base-2 logarithms of the huge page sizes.
pub const HUGE_PAGE_SHIFTS: [i32; 4] = [16, 21, 25, 30];

/// How many unused words follow each time in a `semid_ds`.
pub const SEM_TIME_GAP: usize = 0;

// System calls that exist only in their `at` form here. No call can have these numbers.
pub const SYS_ACCESS: c_long = c_long::MIN + 1;
pub const SYS_CREAT: c_long = c_long::MIN + 2;
pub const SYS_FORK: c_long = c_long::MIN + 6;
pub const SYS_LSTAT: c_long = c_long::MIN + 3;
pub const SYS_OPEN: c_long = c_long::MIN + 4;
pub const SYS_STAT: c_long = c_long::MIN + 5;

/// The calling thread's own [`THREAD_BLOCK`](super::THREAD_BLOCK) bytes.
#[inline(always)]
pub fn thread_block() -> *mut u8 {
    let block;
    // SAFETY: reads the thread pointer and the offset that the loader gave the block.
    unsafe {
        asm!(
            "mrs {block}, tpidr_el0",
            "adrp {offset}, :gottprel:sysvshim_thread",
            "ldr {offset}, [{offset}, :gottprel_lo12:sysvshim_thread]",
            "add {block}, {block}, {offset}",
            block = out(reg) block,
            offset = out(reg) _,
            options(nostack, pure, nomem, preserves_flags),
        );
    }
    block
}

// A `memcpy` that never touches the stack, so that a fault anywhere in it can resume at the label
// that follows it. Short copies are two overlapping moves. x4 and x5 are the two ends.
global_asm!(
    ".pushsection .text.sysvshim_copy, \"ax\", @progbits",
    ".balign 64",
    ".globl sysvshim_copy, sysvshim_halves, sysvshim_copy_failed",
    ".hidden sysvshim_copy, sysvshim_halves, sysvshim_copy_failed",
    ".type sysvshim_copy, @function",
    "sysvshim_copy:",
    ".cfi_startproc",
    "    mov w3, #1",
    "    add x4, x0, x2",
    "    add x5, x1, x2",
    "    cmp x2, #16",
    "    b.hi 5f",
    "    cmp x2, #8",
    "    b.lo 2f",
    "    ldr d0, [x1]",
    "    ldur d1, [x5, #-8]",
    "    str d0, [x0]",
    "    stur d1, [x4, #-8]",
    "    ret",
    "2:  tbz x2, #2, 3f",
    "    ldr s0, [x1]",
    "    ldur s1, [x5, #-4]",
    "    str s0, [x0]",
    "    stur s1, [x4, #-4]",
    "    ret",
    "3:  subs x2, x2, #1",
    "    b.lo 4f",
    "    ldr b0, [x1, x2]",
    "    str b0, [x0, x2]",
    "    b 3b",
    "4:  ret",
    "5:  subs x2, x2, #32",
    "    b.hi 6f",
    "    ldr q0, [x1]",
    "    ldur q1, [x5, #-16]",
    "    str q0, [x0]",
    "    stur q1, [x4, #-16]",
    "    ret",
    "6:  ldp q0, q1, [x1], #32",
    "    stp q0, q1, [x0], #32",
    "    subs x2, x2, #32",
    "    b.hi 6b",
    "    ldp q0, q1, [x5, #-32]",
    "    stp q0, q1, [x4, #-32]",
    "    ret",
    "sysvshim_halves:",
    "    ldrh w0, [x1]",
    "    ldrh w2, [x1, #2]",
    "    ldrh w1, [x1, #4]",
    "    mov w3, #1",
    "    ret",
    "sysvshim_copy_failed:",
    "    mov w3, #0",
    "    ret",
    ".cfi_endproc",
    ".size sysvshim_copy, . - sysvshim_copy",
    ".popsection",
);

/// Loads three 16-bit values, unless a fault handler called [`super::abandon_copy`].
///
/// # Safety
/// Whatever is mapped in the six bytes at `from` may be read.
#[inline(always)]
pub unsafe fn guarded_halves(from: *const u8) -> Option<[u16; 3]> {
    let (loaded, first, second, third): (u32, u32, u32, usize);
    // SAFETY: the routine only reads, and changes just these registers.
    unsafe {
        asm!(
            "bl sysvshim_halves",
            inout("x1") from as usize => third, out("x3") loaded, out("x0") first, out("x2") second,
            out("x16") _, out("x17") _, out("lr") _,
            options(readonly),
        );
    }
    (loaded != 0).then_some([first as u16, second as u16, third as u16])
}

/// Copies `length` bytes. Returns false if a fault handler called [`super::abandon_copy`].
///
/// # Safety
/// Whatever is mapped in the `length` bytes at `from` may be read, and at `to` overwritten.
#[inline(always)]
pub unsafe fn guarded_copy(to: *mut u8, from: *const u8, length: usize) -> bool {
    let copied: u32;
    // SAFETY: these are all the registers that the routine, or a linker's veneer on the way to it,
    // changes. Naming them, rather than making a C call, lets the caller keep values in the others.
    unsafe {
        asm!(
            "bl sysvshim_copy",
            inout("x0") to => _, inout("x1") from => _, inout("x2") length => _,
            out("x3") copied, out("x4") _, out("x5") _, out("v0") _, out("v1") _,
            out("x16") _, out("x17") _, out("lr") _,
        );
    }
    copied != 0
}

/// Where an interrupted thread will resume.
pub fn program_counter(context: &mut mcontext_t) -> &mut u64 {
    &mut context.pc
}

/// Makes the system call that `SIGSYS` interrupted return `result`, or a negated errno.
pub fn set_call_result(context: &mut mcontext_t, result: c_long) {
    context.regs[0] = result as u64;
}

// Unwinders know a signal frame by these very bytes, if no unwind table covers the byte before.
global_asm!(
    ".pushsection .text.sysvshim_signal_return, \"ax\", @progbits",
    ".balign 4",
    ".globl sysvshim_signal_return",
    ".hidden sysvshim_signal_return",
    "    nop",
    "sysvshim_signal_return:",
    "    mov x8, #{number}",
    "    svc #0",
    ".popsection",
    number = const libc::SYS_rt_sigreturn,
);

/// Starts fetching the cache line that holds `byte`, to write it.
#[inline(always)]
pub fn prefetch_for_writing(byte: &AtomicU8) {
    // SAFETY: it is only a hint.
    unsafe {
        asm!("prfm pstl1keep, [{}]", in(reg) byte, options(nostack, readonly, preserves_flags));
    }
}

/// Makes a system call, and returns its result or a negated errno.
///
/// # Safety
/// The arguments must suit the call.
pub unsafe fn system_call(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> c_long {
    let result;
    // SAFETY: the kernel's calling convention; the caller vouches for the effect.
    unsafe {
        asm!(
            "svc #0",
            in("x8") number,
            inlateout("x0") a => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
            options(nostack),
        );
    }
    result
}

/// Defines `$name` as a row of signal handlers. The n-th calls `$choose(signal, info, context, n)`
/// and jumps to the address that it returns, with the arguments and the stack that it came with.
#[macro_export]
macro_rules! signal_entries {
    ($name:ident => $choose:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".set .Lentry, 0",
                ".rept {count}",
                "2: mov w3, #.Lentry",
                "b 3f",
                ".org 2b + {size}, 0",
                ".set .Lentry, .Lentry + 1",
                ".endr",
                "3: stp x0, x1, [sp, #-32]!",
                "stp x2, x30, [sp, #16]",
                "bl {choose}",
                "mov x16, x0",
                "ldp x2, x30, [sp, #16]",
                "ldp x0, x1, [sp], #32",
                "br x16",
                count = const $crate::sys::arch::SIGNAL_ENTRIES,
                size = const $crate::sys::arch::SIGNAL_ENTRY_SIZE,
                choose = sym $choose,
            )
        }
    };
}

/// Exports the variadic C function `$name(first, ...)`, which calls `$target(first, rest)` with
/// the remaining pointer arguments as an array. Stable Rust cannot define a variadic function.
#[macro_export]
macro_rules! variadic_export {
    ($name:ident => $target:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                // Lays the register arguments just below the stack ones, and the return address
                // below them.
                "stp x30, x1, [sp, #-64]!",
                "stp x2, x3, [sp, #16]",
                "stp x4, x5, [sp, #32]",
                "stp x6, x7, [sp, #48]",
                "add x1, sp, #8",
                "bl {target}",
                "ldr x30, [sp], #64",
                "ret",
                target = sym $target,
            )
        }
    };
}

/// Exports `$name`, a function of up to three integer arguments, which calls `$choose()` and jumps
/// to the address that it returns. The function there sees the original caller.
#[macro_export]
macro_rules! forwarding_export {
    ($name:ident => $choose:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                "stp x0, x1, [sp, #-32]!",
                "stp x2, x30, [sp, #16]",
                "bl {choose}",
                "mov x16, x0",
                "ldp x2, x30, [sp, #16]",
                "ldp x0, x1, [sp], #32",
                "br x16",
                choose = sym $choose,
            )
        }
    };
}

/// Exports each `$name` as another name of the C function `$target`.
#[macro_export]
macro_rules! alias_export {
    ($($name:ident => $target:ident),*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(concat!("b ", stringify!($target)))
        }
    )*};
}
