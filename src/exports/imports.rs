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
    // The exception is defined below, and stays ours alone.
    ".hidden _Unwind_Backtrace",
);

/// A panic's backtrace is empty. Seeing that, the optimiser drops the code that would print one,
/// which is a third of the library and has most of its relocations.
#[unsafe(no_mangle)]
extern "C" fn _Unwind_Backtrace(_step: *const (), _state: *mut ()) -> libc::c_int {
    const END_OF_STACK: libc::c_int = 5;
    END_OF_STACK
}
