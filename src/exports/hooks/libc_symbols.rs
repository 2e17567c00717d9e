//! Catching look-ups that skip preloads: `RTLD_DEEPBIND`, and `dlsym` on a handle to libc.
//!
//! We point the entries of libc's own symbol table, in memory, at our functions. No other symbol
//! binds differently. Where `mprotect` is refused, we do without.
//!
//! Both kinds of look-up begin with `dlopen`, so this waits for the first one: it costs as much as
//! the rest of our start-up. The real `dlopen` is jumped to, not called, because it resolves
//! `$ORIGIN` and run paths from its caller's address.

use crate::clib::glibc;
use core::ffi::{CStr, c_int, c_void};
use core::slice;
use libc::{Elf64_Phdr, dl_phdr_info};
use rustix::mm::{MprotectFlags, mprotect};
use sysvshim_core::sys::arch::PAGE;

sysvshim_core::forwarding_export!(dlopen => before_dlopen);
sysvshim_core::forwarding_export!(dlmopen => before_dlmopen);

extern "C" fn before_dlopen() -> *mut c_void {
    redirect_and_find(c"dlopen")
}

extern "C" fn before_dlmopen() -> *mut c_void {
    redirect_and_find(c"dlmopen")
}

/// Returns the next definition of `name`.
fn redirect_and_find(name: &CStr) -> *mut c_void {
    static REDIRECTED: std::sync::Once = std::sync::Once::new();
    REDIRECTED.call_once(|| {
        redirect(crate::functions::all().into_iter().chain([super::syscall::unchained()]));
    });
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }
}

/// The program header of the loaded segment that holds `address`, and that segment's own address.
fn segment_with(address: usize) -> Option<(Elf64_Phdr, usize)> {
    type Search = (usize, Option<(Elf64_Phdr, usize)>);
    unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader describes a loaded object, and `search` is the variable below.
        let (info, (address, found)) = unsafe { (&*info, &mut *search.cast::<Search>()) };
        // SAFETY: it has that many headers.
        let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        *found = (headers.iter().filter(|header| header.p_type == libc::PT_LOAD))
            .map(|header| (*header, info.dlpi_addr.wrapping_add(header.p_vaddr) as usize))
            .find(|(header, start)| address.wrapping_sub(*start) < header.p_memsz as usize);
        found.is_some().into()
    }
    let mut search: Search = (address, None);
    // SAFETY: `visit` writes nothing but `search`.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}

fn redirect(functions: impl Iterator<Item = (&'static str, usize)>) -> Option<()> {
    let libc = glibc::object()?;
    let (any_symbol, _) = libc.symbols("syscall")?.next()?;
    let (segment, address) = segment_with(any_symbol as usize)?;
    let start = address & !(PAGE - 1);
    let length = address + segment.p_memsz as usize - start;
    let rights = [
        (libc::PF_R, MprotectFlags::READ),
        (libc::PF_W, MprotectFlags::WRITE),
        (libc::PF_X, MprotectFlags::EXEC),
    ];
    let before = rights
        .into_iter()
        .filter(|right| segment.p_flags & right.0 != 0)
        .map(|right| right.1)
        .collect();
    // SAFETY: the table is libc's, and its pages only gain a right for a moment. Each symbol gets
    // the address of a function with the same signature, relative to libc's base as it must be.
    unsafe {
        mprotect(start as _, length, MprotectFlags::WRITE | before).ok()?;
        for (name, address) in functions {
            for (symbol, _) in libc.symbols(name).into_iter().flatten() {
                (*symbol).st_value = address.wrapping_sub(libc.base) as u64;
            }
        }
        mprotect(start as _, length, before).ok()
    }
}
