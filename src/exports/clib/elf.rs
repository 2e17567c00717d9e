//! The symbol tables of loaded objects, read without the loader's help.
//!
//! `dlsym` takes a lock and clears `dlerror`, so a hook may not call it on first use, and calling it
//! for every hook at start-up would slow every process down. Reading the tables needs no lock: the
//! objects from a preload up to libc were all loaded at the start, and are never unloaded.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::iter::successors;
use core::num::NonZero;
use libc::Elf64_Sym;

const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const STT_FUNC: u8 = 2;
const OLD_VERSION: u16 = 0x8000;

/// The public start of the loader's `link_map`.
#[repr(C)]
pub struct Object {
    pub base: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
    next: Option<&'static Self>,
}

impl Object {
    pub fn containing(address: usize) -> Option<&'static Self> {
        /// glibc's `dl_find_object`.
        #[repr(C)]
        struct Found {
            extent: [usize; 3],
            object: Option<&'static Object>,
            rest: [usize; 8],
        }
        unsafe extern "C" {
            fn _dl_find_object(address: *const c_void, found: &mut Found) -> c_int;
        }
        let mut found = Found { extent: [0; _], object: None, rest: [0; _] };
        // SAFETY: it only fills `found`, and may be called anywhere, even in a signal handler.
        let result = unsafe { _dl_find_object(address as _, &mut found) };
        found.object.filter(|_| result == 0)
    }

    /// The address of a table that the dynamic section names.
    fn table(&self, tag: usize) -> Option<usize> {
        // SAFETY: the section is an array of tags and values, which ends with a zero tag.
        let entries = (0..).map(|at| unsafe { *self.dynamic.add(at) });
        let [_, address] = entries.take_while(|entry| entry[0] != 0).find(|it| it[0] == tag)?;
        // The loader relocates these in place only if the section is writable.
        Some(if address < self.base { self.base + address } else { address })
    }

    /// Each symbol called `name`, and whether it is the default version. `None` if the object has
    /// no GNU hash table to find them by.
    pub fn symbols(&self, name: &str) -> Option<impl Iterator<Item = (*mut Elf64_Sym, bool)>> {
        let (symbols, names) = (self.table(DT_SYMTAB)? as *mut Elf64_Sym, self.table(DT_STRTAB)?);
        let (hashes, versions) = (self.table(DT_GNU_HASH)?, self.table(DT_VERSYM));
        // SAFETY: these are the object's own tables, and its hash table gives indexes into them.
        unsafe {
            Some(candidates(hashes as _, name).filter_map(move |index| {
                let symbol = symbols.add(index);
                let own_name = CStr::from_ptr((names + (*symbol).st_name as usize) as _);
                let version = versions.map_or(0, |table| *(table as *const u16).add(index));
                (own_name.to_bytes() == name.as_bytes())
                    .then_some((symbol, version & OLD_VERSION == 0))
            }))
        }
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
    let first = (hash as usize).checked_rem(buckets).map(|bucket| word(first_bucket + bucket));
    let chain = move |symbol: usize| word(first_bucket + buckets + symbol - first_hashed);
    let following = move |&symbol: &usize| (chain(symbol) & 1 == 0).then_some(symbol + 1);
    successors(first.filter(|&first| first >= first_hashed.max(1)), following)
        .filter(move |&symbol| chain(symbol) | 1 == hash as usize | 1)
}

/// What `dlsym(RTLD_NEXT, name)` would give. `None` means that only the loader can tell.
#[cold]
pub fn next_definition(name: &str) -> Option<NonZero<usize>> {
    let own = Object::containing(next_definition as *const () as usize)?;
    for object in successors(own.next, |object| object.next) {
        if let Some((symbol, _)) = object.symbols(name)?.find(|&(_, is_default)| is_default) {
            // SAFETY: it is an entry of the object's table.
            let Elf64_Sym { st_info, st_shndx, st_value, .. } = unsafe { *symbol };
            let is_plain = st_info & 0xf == STT_FUNC && st_shndx != 0;
            return NonZero::new(object.base.wrapping_add(st_value as usize)).filter(|_| is_plain);
        }
    }
    None
}
