//! The calling program's memory, where a bad address must give `EFAULT`.
#![allow(unsafe_code)]

use super::arch::{SMALLEST_PAGE, TAG_BITS, guarded_copy, guarded_halves};
use crate::{Errno, Result};
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU8;

/// Memory that other processes may write at any time.
pub type Bytes = [AtomicU8];

/// # Safety
/// The type has no padding, and every bit pattern is a value of it.
pub unsafe trait Plain: Copy {}

// SAFETY: integers are plain.
unsafe impl Plain for u8 {}
// SAFETY: as above.
unsafe impl Plain for u16 {}
// SAFETY: as above.
unsafe impl Plain for i64 {}

/// An address that the program passed to a call. It stays with the thread that makes the call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct User(usize, PhantomData<*const ()>);

impl User {
    pub const NULL: Self = Self(0, PhantomData);

    /// # Safety
    /// What is mapped at `address` must be the call's to read or write, as its manual describes,
    /// for as long as the result or a copy of it is used.
    pub unsafe fn new(address: usize) -> Self {
        Self(address, PhantomData)
    }

    pub fn address(self) -> usize {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    #[must_use]
    pub fn skip(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes), PhantomData)
    }

    /// The address as a pointer. The commonest bad ones are refused without a fault, so that they
    /// give `EFAULT` even in a thread that blocks `SIGSEGV`.
    #[inline(always)]
    fn pointer(self) -> Result<*mut u8> {
        if ((self.0 << TAG_BITS) as isize) < (SMALLEST_PAGE << TAG_BITS) as isize {
            Err(Errno::FAULT)
        } else {
            Ok(self.0 as *mut u8)
        }
    }

    #[inline(always)]
    pub fn read<T: Plain>(self) -> Result<T> {
        Ok(self.read_slice(&mut [MaybeUninit::uninit()])?[0])
    }

    /// Reads a `sembuf`'s three fields. The program has just stored them one by one, and a wider
    /// load would have to wait for those stores.
    #[inline(always)]
    pub fn read_halves(self) -> Result<[u16; 3]> {
        // SAFETY: `new` lets us read what is there.
        unsafe { guarded_halves(self.pointer()?) }.ok_or(Errno::FAULT)
    }

    #[inline(always)]
    pub fn read_slice<T: Plain>(self, to: &mut [MaybeUninit<T>]) -> Result<&[T]> {
        // SAFETY: `to` is ours to fill, and once filled it holds values, because `T` is plain.
        unsafe {
            copy(to.as_mut_ptr().cast(), self.pointer()?, size_of_val(to))?;
            Ok(core::slice::from_raw_parts(to.as_ptr().cast(), to.len()))
        }
    }

    /// Reads `length` bytes into a mapping of their own, for text too long for the stack.
    pub fn copy(self, length: usize) -> Result<memmap2::MmapMut> {
        let mut room = memmap2::MmapMut::map_anon(length).or(Err(Errno::NOMEM))?;
        // SAFETY: the mapping is ours alone, and has that length.
        unsafe { copy(room.as_mut_ptr(), self.pointer()?, length) }.map(|()| room)
    }

    #[inline(always)]
    pub fn write<T: Plain>(self, value: &T) -> Result<()> {
        self.write_slice(core::slice::from_ref(value))
    }

    #[inline(always)]
    pub fn write_slice<T: Plain>(self, values: &[T]) -> Result<()> {
        // SAFETY: `values` is readable, and `new` lets us write the destination.
        unsafe { copy(self.pointer()?, values.as_ptr().cast(), size_of_val(values)) }
    }

    #[inline(always)]
    pub fn read_bytes(self, to: &Bytes) -> Result<()> {
        // SAFETY: atomics may be written through a shared reference.
        unsafe { copy(to.as_ptr() as *mut u8, self.pointer()?, to.len()) }
    }

    #[inline(always)]
    pub fn write_bytes(self, from: &Bytes) -> Result<()> {
        // SAFETY: `from` is readable, and `new` lets us write the destination.
        unsafe { copy(self.pointer()?, from.as_ptr().cast(), from.len()) }
    }

    /// Fails if reading `length` bytes would.
    #[inline(never)]
    pub fn probe(self, length: usize) -> Result<()> {
        let pages = (0..length).step_by(SMALLEST_PAGE).chain(length.checked_sub(1));
        pages.into_iter().try_for_each(|at| self.skip(at).read::<u8>().map(drop))
    }
}

/// # Safety
/// Whatever is mapped in the `length` bytes at `to` may be overwritten.
#[inline(always)]
unsafe fn copy(to: *mut u8, from: *const u8, length: usize) -> Result<()> {
    // SAFETY: as the caller promises; a fault at either end makes the copy return false.
    if unsafe { guarded_copy(to, from, length) } { Ok(()) } else { Err(Errno::FAULT) }
}

/// Copies as much of `from` as `to` holds.
pub fn copy_bytes(to: &Bytes, from: &Bytes) {
    let length = to.len().min(from.len());
    // SAFETY: both slices hold `length` bytes, and atomics may be written while shared.
    unsafe { core::ptr::copy(from.as_ptr().cast(), to.as_ptr() as *mut u8, length) }
}

pub fn zero_bytes(bytes: &Bytes) {
    // SAFETY: atomics may be written through a shared reference.
    unsafe { core::ptr::write_bytes(bytes.as_ptr() as *mut u8, 0, bytes.len()) }
}
