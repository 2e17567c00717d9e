//! An empty shared library, for a loader that cannot take ours and would complain at every start.

use object::elf::{DT_HASH, DT_STRSZ, DT_STRTAB, DT_SYMENT, DT_SYMTAB};

/// A little-endian ABI.
#[derive(Clone, Copy)]
pub struct Abi {
    pub machine: u16,
    pub is_64_bit: bool,
    /// What its loader expects in `e_flags`, such as the convention for floating point.
    pub flags: u32,
}

/// The file has a header, three segments, a dynamic table, and the empty tables that that names.
pub fn library(Abi { machine, is_64_bit, flags }: Abi) -> Vec<u8> {
    const READ_WRITE: u64 = 6;
    const ALIGNMENT: u64 = 1 << 16;
    let (word, header, segment, symbol) = if is_64_bit { (8, 64, 56, 24) } else { (4, 52, 32, 16) };
    let dynamic = header + 3 * segment;
    let hash = dynamic + 6 * 2 * word;
    let (symbols, end) = (hash + 16, hash + 16 + symbol);

    let mut bytes = vec![0x7f, b'E', b'L', b'F', 1 + u8::from(is_64_bit), 1, 1];
    bytes.resize(16, 0);
    let mut put = |size: u64, values: &[u64]| {
        bytes.extend(values.iter().flat_map(|it| it.to_le_bytes().into_iter().take(size as usize)));
    };
    put(2, &[libc::ET_DYN.into(), machine.into()]);
    put(4, &[1]);
    put(word, &[0, header, 0]);
    put(4, &[flags.into()]);
    put(2, &[header, segment, 3, 0, 0, 0]);
    // Without the third, the loader would make the program's stack executable.
    for (kind, start, size, alignment) in [
        (libc::PT_LOAD, 0, end, ALIGNMENT),
        (libc::PT_DYNAMIC, dynamic, hash - dynamic, word),
        (libc::PT_GNU_STACK, 0, 0, 16),
    ] {
        put(4, &[kind.into()]);
        put(4, if is_64_bit { &[READ_WRITE] } else { &[] });
        put(word, &[start, start, start, size, size]);
        put(4, if is_64_bit { &[] } else { &[READ_WRITE] });
        put(word, &[alignment]);
    }
    // The one symbol is all zeroes, so it serves as the table of names too.
    let tags = [DT_HASH, DT_SYMTAB, DT_SYMENT, DT_STRTAB, DT_STRSZ];
    for (tag, value) in tags.into_iter().zip([hash, symbols, symbol, symbols, 1]) {
        put(word, &[tag.0 as u64, value]);
    }
    put(word, &[0, 0]);
    put(4, &[1, 1, 0, 0]);
    bytes.resize(end as usize, 0);
    bytes
}
