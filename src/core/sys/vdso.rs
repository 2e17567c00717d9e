//! The functions that the kernel maps into every process.
#![allow(unsafe_code)]

use core::ffi::CStr;
use core::slice;
use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Sym};

const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;

/// The address of the function `name`, under whichever prefix this processor's kernel gives it.
pub fn function(name: &str) -> Option<usize> {
    // SAFETY: the kernel passes the address of a whole ELF image, which stays mapped. Its
    // symbols' names come directly after the symbols.
    unsafe {
        let base = libc::getauxval(libc::AT_SYSINFO_EHDR) as usize;
        let header = (base as *const Elf64_Ehdr).as_ref()?;
        let segments = (base + header.e_phoff as usize) as *const Elf64_Phdr;
        let segments = slice::from_raw_parts(segments, header.e_phnum.into());
        // Linux links it at zero, and gVisor near the top of the address space.
        let linked_at = segments.iter().find(|it| it.p_type == libc::PT_LOAD)?.p_vaddr as usize;
        let locate = |address: usize| base + address.wrapping_sub(linked_at);
        let dynamic = segments.iter().find(|it| it.p_type == libc::PT_DYNAMIC)?;
        let entries = (base + dynamic.p_offset as usize) as *const [usize; 2];
        let entries = slice::from_raw_parts(entries, dynamic.p_filesz as usize / 16);
        let table =
            |tag| entries.iter().find(|entry| entry[0] == tag).map(|entry| locate(entry[1]));
        let (symbols, names) = (table(DT_SYMTAB)?, table(DT_STRTAB)?);
        let count = names.checked_sub(symbols)? / size_of::<Elf64_Sym>();
        let is_wanted = |symbol: &&Elf64_Sym| {
            let own = CStr::from_ptr((names + symbol.st_name as usize) as _).to_bytes();
            let prefix = own.strip_suffix(name.as_bytes());
            matches!(prefix, Some(b"__vdso_" | b"__kernel_")) && symbol.st_shndx != 0
        };
        let symbols = slice::from_raw_parts(symbols as *const Elf64_Sym, count);
        symbols.iter().find(is_wanted).map(|symbol| locate(symbol.st_value as usize))
    }
}
