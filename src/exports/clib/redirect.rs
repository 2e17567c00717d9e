//! Pointing entries of libc's own symbol table, in memory, at functions of ours.

use super::elf::Object;
use super::{glibc, libc_object};
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicUsize, Ordering::Release};
use core::{mem, ptr, slice};
use libc::{Elf64_Phdr, dl_phdr_info};
use rustix::mm::{MprotectFlags, mprotect};
use sysvshim_core::sys::arch::page_size;

/// libc's symbol table, while it is writable.
pub struct Symbols(&'static Object);

impl Symbols {
    /// Has look-ups of `name` in libc give `replacement`, once `original` holds libc's function.
    /// Old versions of the symbol that are other functions stay as they are.
    ///
    /// # Safety
    /// `replacement` must be a function that does what libc's does.
    #[inline(never)]
    pub unsafe fn replace(&self, name: &str, replacement: usize, original: &AtomicUsize) {
        let libc = self.0;
        let Some(present) = libc.address_of(name).filter(|it| it.get() != replacement) else {
            return;
        };
        original.store(present.get(), Release);
        // SAFETY: the table is writable. Its values are relative to libc's base.
        libc.each_version(name, |symbol, _| unsafe {
            if libc.base.wrapping_add((*symbol).st_value as usize) == present.get() {
                let value = AtomicUsize::from_ptr((&raw mut (*symbol).st_value).cast());
                value.store(replacement.wrapping_sub(libc.base), Release);
            }
        });
    }
}

/// Lets `change` write to libc's symbol table. Where `mprotect` is refused, it is not called.
///
/// # Safety
/// No other thread may be doing the same.
pub unsafe fn redirect(change: impl Fn(&Symbols)) {
    let Some(libc) = libc_object() else { return };
    let threads = glibc::thread_library().filter(|&object| !ptr::eq(object, libc));
    for part in [Some(libc), threads].into_iter().flatten() {
        // SAFETY: passed on to the caller.
        unsafe { redirect_in(part, libc, &change) };
    }
}

/// # Safety
/// As for [`redirect`].
unsafe fn redirect_in(
    part: &'static Object,
    libc: &Object,
    change: &dyn Fn(&Symbols),
) -> Option<()> {
    let mut any_symbol = 0;
    part.each_version("write", |symbol, _| any_symbol = symbol as usize);
    let (segment, address) = segment_with(libc, any_symbol)?;
    let start = address & !(page_size() - 1);
    let length = address + segment.p_memsz as usize - start;
    let rights = [
        (libc::PF_R, MprotectFlags::READ),
        (libc::PF_W, MprotectFlags::WRITE),
        (libc::PF_X, MprotectFlags::EXEC),
    ];
    let held = rights.into_iter().filter(|right| segment.p_flags & right.0 != 0);
    let before = held.map(|right| right.1).collect();
    // SAFETY: the pages only gain a right for a moment.
    unsafe {
        mprotect(start as _, length, MprotectFlags::WRITE | before).ok()?;
        change(&Symbols(part));
        mprotect(start as _, length, before).ok()
    }
}

/// The program header of the loaded segment that holds `address`, and that segment's own address.
fn segment_with(libc: &Object, address: usize) -> Option<(Elf64_Phdr, usize)> {
    type Search = (usize, Option<(Elf64_Phdr, usize)>);
    type Visit = unsafe extern "C" fn(&dl_phdr_info, usize, *mut c_void) -> c_int;
    unsafe extern "C" fn visit(info: &dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: `search` is the variable below.
        let (address, found) = unsafe { &mut *search.cast::<Search>() };
        // SAFETY: the loader describes a loaded object, which has that many headers.
        let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        *found = (headers.iter().filter(|header| header.p_type == libc::PT_LOAD))
            .map(|header| (*header, info.dlpi_addr.wrapping_add(header.p_vaddr) as usize))
            .find(|(header, start)| address.wrapping_sub(*start) < header.p_memsz as usize);
        found.is_some().into()
    }
    // We prefer libc's own, since a sanitizer that wraps it may be the caller and not be ready yet.
    // bionic keeps it in libdl.
    let name = "dl_iterate_phdr";
    let iterate = libc.address_of(name).or_else(|| super::next_definition(name))?.get();
    let mut search: Search = (address, None);
    // SAFETY: that is its signature, and `visit` writes nothing but `search`.
    unsafe {
        let iterate = mem::transmute::<usize, extern "C" fn(Visit, *mut c_void) -> c_int>(iterate);
        iterate(visit, (&raw mut search).cast());
    }
    search.1
}
