//! x86-64.

use core::arch::{asm, global_asm};
use core::sync::atomic::AtomicU8;
use libc::{c_int, c_long, mcontext_t};

/// How an ELF header names this processor.
pub const ELF_MACHINE: u16 = libc::EM_X86_64;

/// Keeps its contents on pages of their own, whatever the page size.
#[repr(align(4096))]
pub struct PageAligned<T>(pub T);

#[inline(always)]
pub fn page_size() -> usize {
    4096
}

/// How many of a pointer's top bits are not part of its address.
pub const TAG_BITS: u32 = 0;

/// The base-2 logarithms of the huge page sizes.
pub const HUGE_PAGE_SHIFTS: [i32; 2] = [21, 30];

/// How many unused words follow each time in a `semid_ds`.
pub const SEM_TIME_GAP: usize = 1;

// System calls that newer processors have only in their `at` form.
pub const SYS_ACCESS: c_long = libc::SYS_access;
pub const SYS_CREAT: c_long = libc::SYS_creat;
pub const SYS_FORK: c_long = libc::SYS_fork;
pub const SYS_LSTAT: c_long = libc::SYS_lstat;
pub const SYS_OPEN: c_long = libc::SYS_open;
pub const SYS_STAT: c_long = libc::SYS_stat;

/// The calling thread's own [`THREAD_BLOCK`](super::THREAD_BLOCK) bytes.
#[inline(always)]
pub fn thread_block() -> *mut u8 {
    let block;
    // SAFETY: reads the thread pointer and the offset that the loader gave the block.
    unsafe {
        asm!(
            "mov {0}, fs:0",
            "add {0}, [rip + sysvshim_thread@gottpoff]",
            out(reg) block,
            options(nostack, pure, nomem),
        );
    }
    block
}

// A `memcpy` that never touches the stack, so that a fault anywhere in it can resume at the label
// that follows it. Short copies are two overlapping moves.
global_asm!(
    ".pushsection .text.sysvshim_copy, \"ax\", @progbits",
    ".balign 64",
    ".globl sysvshim_copy, sysvshim_halves, sysvshim_copy_failed",
    ".hidden sysvshim_copy, sysvshim_halves, sysvshim_copy_failed",
    ".type sysvshim_copy, @function",
    "sysvshim_copy:",
    ".cfi_startproc",
    "    mov eax, 1",
    "    cmp rdx, 16",
    "    ja 5f",
    "    cmp edx, 8",
    "    jb 2f",
    "    mov rcx, [rsi]",
    "    mov rsi, [rsi + rdx - 8]",
    "    mov [rdi], rcx",
    "    mov [rdi + rdx - 8], rsi",
    "    ret",
    "2:  cmp edx, 4",
    "    jb 3f",
    "    mov ecx, [rsi]",
    "    mov esi, [rsi + rdx - 4]",
    "    mov [rdi], ecx",
    "    mov [rdi + rdx - 4], esi",
    "    ret",
    "3:  sub edx, 1",
    "    jb 4f",
    "    movzx ecx, byte ptr [rsi + rdx]",
    "    mov [rdi + rdx], cl",
    "    jmp 3b",
    "4:  ret",
    "5:  cmp rdx, 32",
    "    ja 6f",
    "    movups xmm0, [rsi]",
    "    movups xmm1, [rsi + rdx - 16]",
    "    movups [rdi], xmm0",
    "    movups [rdi + rdx - 16], xmm1",
    "    ret",
    "6:  cmp rdx, 1024",
    "    ja 7f",
    "    sub edx, 32",
    "    xor ecx, ecx",
    "8:  movups xmm0, [rsi + rcx]",
    "    movups xmm1, [rsi + rcx + 16]",
    "    movups [rdi + rcx], xmm0",
    "    movups [rdi + rcx + 16], xmm1",
    "    add ecx, 32",
    "    cmp ecx, edx",
    "    jb 8b",
    "    movups xmm0, [rsi + rdx]",
    "    movups xmm1, [rsi + rdx + 16]",
    "    movups [rdi + rdx], xmm0",
    "    movups [rdi + rdx + 16], xmm1",
    "    ret",
    "7:  mov rcx, rdx",
    "    rep movsb",
    "    ret",
    "sysvshim_halves:",
    "    movzx ecx, word ptr [rsi]",
    "    movzx edx, word ptr [rsi + 2]",
    "    movzx esi, word ptr [rsi + 4]",
    "    mov eax, 1",
    "    ret",
    "sysvshim_copy_failed:",
    "    xor eax, eax",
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
            "call sysvshim_halves",
            inout("rsi") from as usize => third, out("eax") loaded, out("ecx") first, out("edx") second,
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
    // SAFETY: these are all the registers that the routine changes. Naming them, rather than
    // making a C call, lets the caller keep its own values in the others.
    unsafe {
        asm!(
            "call sysvshim_copy",
            inout("rdi") to => _, inout("rsi") from => _, inout("rdx") length => _,
            out("eax") copied, out("rcx") _, out("xmm0") _, out("xmm1") _,
        );
    }
    copied != 0
}

/// Where an interrupted thread will resume.
pub fn program_counter(context: &mut mcontext_t) -> &mut u64 {
    register(context, libc::REG_RIP)
}

/// Makes the system call that `SIGSYS` interrupted return `result`, or a negated errno.
pub fn set_call_result(context: &mut mcontext_t, result: c_long) {
    *register(context, libc::REG_RAX) = result as u64;
}

fn register(context: &mut mcontext_t, name: c_int) -> &mut u64 {
    // SAFETY: the two integer types differ only in sign.
    unsafe { &mut *(&raw mut context.gregs[name as usize]).cast() }
}

// Unwinders know a signal frame by these very bytes, if no unwind table covers the byte before.
global_asm!(
    ".pushsection .text.sysvshim_signal_return, \"ax\", @progbits",
    ".globl sysvshim_signal_return",
    ".hidden sysvshim_signal_return",
    "    nop",
    "sysvshim_signal_return:",
    "    mov rax, {number}",
    "    syscall",
    ".popsection",
    number = const libc::SYS_rt_sigreturn,
);

/// Starts fetching the cache line that holds `byte`, to write it.
#[inline(always)]
pub fn prefetch_for_writing(byte: &AtomicU8) {
    // SAFETY: it is only a hint, which older processors ignore.
    unsafe { asm!("prefetchw [{}]", in(reg) byte, options(nostack, readonly, preserves_flags)) };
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
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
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
                "2: mov ecx, offset .Lentry",
                "jmp 3f",
                ".org 2b + {size}, 0xcc",
                ".set .Lentry, .Lentry + 1",
                ".endr",
                // qemu-user 7.2 gives a handler a stack that is 8 bytes off. One more call aligns it.
                "3: .cfi_startproc",
                "test spl, 8", "jnz 4f", "call 4f", "ret",
                ".cfi_endproc",
                "4: push rdi", "push rsi", "push rdx",
                "call {choose}",
                "pop rdx", "pop rsi", "pop rdi",
                "mov r11, rax",
                // The kernel does this for handlers that were declared without a prototype.
                "xor eax, eax",
                "jmp r11",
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
                // Lays the register arguments just below the stack ones, over the return address.
                "pop rax",
                "push r9", "push r8", "push rcx", "push rdx", "push rsi",
                "mov rsi, rsp",
                "push rax",
                "call {target}",
                "pop rcx",
                "add rsp, 40",
                "push rcx",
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
                "push rdi", "push rsi", "push rdx",
                "call {choose}",
                "pop rdx", "pop rsi", "pop rdi",
                "jmp rax",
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
            core::arch::naked_asm!(concat!("jmp ", stringify!($target)))
        }
    )*};
}
