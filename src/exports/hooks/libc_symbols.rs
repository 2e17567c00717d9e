//! Catching look-ups that skip preloads: `RTLD_DEEPBIND`, and `dlsym` on a handle to libc.
//!
//! We point the entries of libc's own symbol table, in memory, at our functions. No other symbol
//! binds differently. Where `mprotect` is refused, we do without.
//!
//! Both kinds of look-up begin with `dlopen`, so this waits for the first one: it costs as much as
//! the rest of our start-up. The real `dlopen` is jumped to, not called, because it resolves
//! `$ORIGIN` and run paths from its caller's address.

use core::ffi::{CStr, c_char, c_int, c_void};
use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};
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
        super::syscall::resolve();
        redirect(crate::calls::all().into_iter().chain([super::syscall::unchained()]));
    });
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }
}

const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;

#[derive(Clone, Copy)]
struct Object {
    base: usize,
    headers: &'static [Elf64_Phdr],
}

impl Object {
    fn segment_with(self, address: usize) -> Option<&'static Elf64_Phdr> {
        let offset = address.wrapping_sub(self.base) as u64;
        let loaded = self.headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        loaded
            .into_iter()
            .find(|header| (header.p_vaddr..header.p_vaddr + header.p_memsz).contains(&offset))
    }

    fn libc() -> Option<Self> {
        unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
            // SAFETY: the loader describes a loaded object, and `found` is the variable below. The
            // version is a string constant, and so lies inside libc.
            unsafe {
                let headers =
                    core::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                let object = Object { base: (*info).dlpi_addr as usize, headers };
                let is_libc = object.segment_with(libc::gnu_get_libc_version() as usize).is_some();
                *found.cast() = is_libc.then_some(object);
                is_libc.into()
            }
        }
        let mut found: Option<Self> = None;
        // SAFETY: `visit` writes nothing but `found`.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
        found
    }

    /// The address of a table that the dynamic section names.
    fn table(self, tag: usize) -> Option<usize> {
        let header = self.headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC)?;
        let start = (self.base + header.p_vaddr as usize) as *const [usize; 2];
        // SAFETY: the section is a mapped array of tags and values.
        let entries = unsafe { core::slice::from_raw_parts(start, header.p_memsz as usize / 16) };
        let [_, address] = *entries.iter().find(|entry| entry[0] == tag)?;
        // The loader relocates these in place only if the section is writable.
        Some(if address < self.base { self.base + address } else { address })
    }
}

/// The indexes of the symbols that may be called `name`, from a GNU hash table.
///
/// # Safety
/// `table` must be such a table.
unsafe fn candidates(table: *const u32, name: &str) -> impl Iterator<Item = usize> {
    let hash =
        name.bytes().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    // SAFETY: the table is four header words, a Bloom filter of 64-bit words, the buckets, and one
    // chain word for each hashed symbol. The low bit of such a word ends its chain.
    let word = move |at: usize| unsafe { *table.add(at) } as usize;
    let (buckets, first_hashed, first_bucket) = (word(0), word(1), 4 + 2 * word(2));
    let first =
        Some(word(first_bucket + hash as usize % buckets)).filter(|&first| first >= first_hashed);
    let chain = move |symbol: usize| word(first_bucket + buckets + symbol - first_hashed);
    let symbols = core::iter::successors(first, move |&symbol| {
        (chain(symbol) & 1 == 0).then_some(symbol + 1)
    });
    symbols.filter(move |&symbol| chain(symbol) | 1 == hash as usize | 1)
}

fn redirect(functions: impl Iterator<Item = (&'static str, usize)>) -> Option<()> {
    let libc = Object::libc()?;
    let (symbols, names, hashes) =
        (libc.table(DT_SYMTAB)?, libc.table(DT_STRTAB)?, libc.table(DT_GNU_HASH)?);
    let segment = libc.segment_with(symbols)?;
    let start = symbols & !(PAGE - 1);
    let length = libc.base + (segment.p_vaddr + segment.p_memsz) as usize - start;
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
    // SAFETY: the tables are libc's, and its pages only gain a right for a moment. Each symbol gets
    // the address of a function with the same signature, relative to libc's base as it must be.
    unsafe {
        mprotect(start as _, length, MprotectFlags::WRITE | before).ok()?;
        for (name, address) in functions {
            for index in candidates(hashes as _, name) {
                let symbol = (symbols as *mut Elf64_Sym).add(index);
                if CStr::from_ptr((names + (*symbol).st_name as usize) as *const c_char).to_bytes()
                    == name.as_bytes()
                {
                    (*symbol).st_value = address.wrapping_sub(libc.base) as u64;
                }
            }
        }
        mprotect(start as _, length, before).ok()
    }
}
