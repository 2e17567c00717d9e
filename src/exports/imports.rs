//! Keeps the library's needs to what the loaders of both glibc and musl can meet.
//!
//! musl's loader answers to the names of glibc's libraries and ignores symbol versions, but stops a
//! program whose preload needs glibc's loader, or a symbol that it lacks. A weak reference needs
//! neither the symbol nor the library that defines it.
#![allow(unsafe_code)]

// These reach the standard library's references because a release build is one object file.
core::arch::global_asm!(
    // Defined by either loader.
    ".weak __tls_get_addr",
    // Called only from libgcc_s, so no process has to load that for our sake.
    ".weak _Unwind_GetDataRelBase, _Unwind_GetTextRelBase, _Unwind_GetRegionStart",
    ".weak _Unwind_GetIP, _Unwind_GetIPInfo, _Unwind_GetLanguageSpecificData",
    ".weak _Unwind_SetGR, _Unwind_SetIP, _Unwind_Resume",
    // The exception is a panic's backtrace, which is empty instead.
    ".globl _Unwind_Backtrace",
    ".hidden _Unwind_Backtrace",
    ".type _Unwind_Backtrace, @function",
    ".pushsection .text.sysvshim_no_backtrace, \"ax\", @progbits",
    ".balign 4",
    "_Unwind_Backtrace: ret",
    ".popsection",
);
