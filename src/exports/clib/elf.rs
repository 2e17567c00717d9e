//! The symbol tables of loaded objects, read without the loader's help.
//!
//! `dlsym` takes a lock and clears `dlerror`, so a hook may not call it on first use, and calling
//! it for every hook at start-up would slow every process down.

use core::ffi::{CStr, c_char, c_int, c_ulong};
use core::iter::successors;
use core::num::NonZero;
use libc::Elf64_Sym;

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const STT_GNU_IFUNC: u8 = 10;
const OLD_VERSION: u16 = 0x8000;

/// The public start of the loader's `r_debug`, which it keeps for debuggers.
#[repr(C)]
pub struct Rendezvous {
    version: c_int,
    pub first: Option<&'static Object>,
}

/// The public start of the loader's `link_map`.
#[repr(C)]
pub struct Object {
    pub base: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
    next: *const Self,
}

impl Object {
    /// This object and those that were loaded after it. Only the ones from before `main` are sure
    /// to stay loaded.
    pub fn and_later(&'static self) -> impl Iterator<Item = &'static Self> {
        // SAFETY: the loader links an object in once it is complete.
        successors(Some(self), |object| unsafe { object.next.as_ref() })
    }

    pub fn is_this_library(&self) -> bool {
        unsafe extern "C" {
            static _DYNAMIC: [usize; 2];
        }
        self.dynamic == &raw const _DYNAMIC
    }

    pub fn path(&self) -> &CStr {
        // SAFETY: the loader keeps the name for as long as the object.
        unsafe { CStr::from_ptr(self.name) }
    }

    /// The address of a table that the dynamic section names.
    fn table(&self, tag: usize) -> Option<usize> {
        // SAFETY: the loader has pointed this at the object's dynamic section.
        let address = unsafe { dynamic_value(self.dynamic, tag) }?;
        // Only glibc relocates these in place, and only if the section is writable. The right
        // reading is the one inside the object, wherever that was linked: gVisor's vDSO is very
        // high.
        let readings = [address, self.base.wrapping_add(address)];
        readings.into_iter().min_by_key(|reading| reading.abs_diff(self.dynamic.addr()))
    }

    /// Calls `visit` with each definition of `name`, and whether it is the default version.
    pub fn each_version(&self, name: &str, mut visit: impl FnMut(*mut Elf64_Sym, bool)) {
        let (Some(symbols), Some(names)) = (self.table(DT_SYMTAB), self.table(DT_STRTAB)) else {
            return;
        };
        let versions = self.table(DT_VERSYM);
        // SAFETY: these are the object's own tables, and its hash table gives indexes into them.
        unsafe {
            let consider = |index| {
                let symbol = (symbols as *mut Elf64_Sym).add(index);
                let own_name = CStr::from_ptr((names + (*symbol).st_name as usize) as _);
                if own_name.to_bytes() == name.as_bytes() && (*symbol).st_shndx != 0 {
                    let version = versions.map_or(0, |table| *(table as *const u16).add(index));
                    visit(symbol, version & OLD_VERSION == 0);
                }
            };
            if let Some(table) = self.table(DT_GNU_HASH) {
                gnu_candidates(table as _, name).for_each(consider);
            } else if let Some(table) = self.table(DT_HASH) {
                sysv_candidates(table as _, name).for_each(consider);
            }
        }
    }

    /// The address that a reference to `name` would be bound to, if this object defines it.
    #[inline(never)]
    pub fn address_of(&self, name: &str) -> Option<NonZero<usize>> {
        let mut found = None;
        self.each_version(name, |symbol, is_default| {
            found = Some(symbol).filter(|_| is_default).or(found);
        });
        // SAFETY: it is an entry of the object's table.
        let Elf64_Sym { st_info, st_value, .. } = unsafe { *found? };
        let address = self.base.wrapping_add(st_value as usize);
        if st_info & 0xf != STT_GNU_IFUNC {
            return NonZero::new(address);
        }
        // SAFETY: such a symbol is a function that returns the real one's address.
        unsafe {
            let resolve = core::mem::transmute::<usize, extern "C" fn(c_ulong) -> usize>(address);
            NonZero::new(resolve(libc::getauxval(libc::AT_HWCAP)))
        }
    }
}

/// The value of a dynamic section's first entry with this tag.
///
/// # Safety
/// `section` must be the dynamic section of a loaded object.
pub unsafe fn dynamic_value(section: *const [usize; 2], tag: usize) -> Option<usize> {
    // SAFETY: the section is an array of tags and values, which ends with a zero tag.
    let entries = (0..).map(|at| unsafe { *section.add(at) });
    entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|entry| entry[1])
}

/// The indexes of the symbols that may be called `name`, from a GNU hash table.
///
/// # Safety
/// `table` must be such a table.
unsafe fn gnu_candidates(table: *const u32, name: &str) -> impl Iterator<Item = usize> {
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

/// The same from the older kind of hash table.
///
/// # Safety
/// `table` must be such a table.
unsafe fn sysv_candidates(table: *const u32, name: &str) -> impl Iterator<Item = usize> {
    let hash = name.bytes().fold(0u32, |hash, byte| {
        let sum = (hash << 4).wrapping_add(byte.into());
        (sum ^ (sum >> 24 & 0xf0)) & 0x0fff_ffff
    });
    // SAFETY: the table is two header words, the buckets, and for each symbol the index of the
    // next in its chain, or zero.
    let word = move |at: usize| unsafe { *table.add(at) } as usize;
    let buckets = word(0);
    let first = (hash as usize).checked_rem(buckets).map(|bucket| word(2 + bucket));
    successors(first, move |&symbol| Some(word(2 + buckets + symbol))).take_while(|&it| it != 0)
}
