//! The types that may live in a namespace: words, offsets, and structures made of them.
#![allow(unsafe_code)]

use super::{Area, GRANULE};
use crate::sys::process::{Pid, PidSpace};
use crate::sys::robust::RobustWord;
use crate::sys::user::Bytes;
use crate::{Attempt, damaged};
use core::marker::PhantomData;
use core::num::NonZeroU32;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// # Safety
/// Every bit pattern is a value of the type, no safe method relies on what it holds, and it is
/// only ever changed atomically.
pub unsafe trait Shared {
    /// A digest of the type's size and of where its fields lie.
    const LAYOUT: u64;
}

/// A structure that has an area of the file's fixed part to itself.
pub trait Root: Shared {
    const AREA: Area;
}

pub const fn digest(parts: &[u64]) -> u64 {
    let (mut sum, mut at) = (0xcbf2_9ce4_8422_2325_u64, 0);
    while at < parts.len() {
        sum = (sum ^ parts[at]).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        at += 1;
    }
    sum
}

/// Declares a structure that lives in a namespace. All zeroes must be its empty state.
macro_rules! shared {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident $(<$parameter:ident>)? {
        $($(#[$field_meta:meta])* $field_visibility:vis $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        #[repr(C)]
        $visibility struct $name $(<$parameter>)? {
            $($(#[$field_meta])* $field_visibility $field: $type,)*
        }

        #[allow(unsafe_code)]
        // SAFETY: the digest below compiles only if every field is `Shared` itself.
        unsafe impl $(<$parameter: $crate::memory::Shared>)? $crate::memory::Shared
            for $name $(<$parameter>)?
        {
            const LAYOUT: u64 = $crate::memory::digest(&[
                size_of::<Self>() as u64,
                $(core::mem::offset_of!(Self, $field) as u64,
                  <$type as $crate::memory::Shared>::LAYOUT,)*
            ]);
        }
    };
}
pub(crate) use shared;

macro_rules! atomics_are_shared {
    ($($type:ty),*) => {$(
        // SAFETY: it consists of atomic integers.
        unsafe impl Shared for $type {
            const LAYOUT: u64 = size_of::<Self>() as u64;
        }
    )*};
}
atomics_are_shared!(AtomicU8, AtomicU32, AtomicU64, RobustWord);

// SAFETY: it is one atomic integer.
unsafe impl<T: Word> Shared for Atomic<T> {
    const LAYOUT: u64 = size_of::<Self>() as u64;
}

// SAFETY: it adds nothing to its elements.
unsafe impl<T: Shared, const N: usize> Shared for [T; N] {
    const LAYOUT: u64 = digest(&[N as u64, T::LAYOUT]);
}

shared! {
    /// Keeps its contents off the cache lines of their neighbours.
    #[repr(align(128))]
    pub struct Line<T> {
        contents: T,
    }
}

impl<T> core::ops::Deref for Line<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.contents
    }
}

/// The structure that starts `at` bytes into `bytes`.
#[inline(always)]
pub fn cast<T: Shared>(bytes: &Bytes, at: usize) -> Attempt<&T> {
    let Some(start) = bytes.get(at..at + size_of::<T>()) else { return damaged() };
    let start = start.as_ptr().cast::<T>();
    // SAFETY: it is in bounds and aligned, and any bytes are a `Shared` value.
    if start.is_aligned() { Ok(unsafe { &*start }) } else { damaged() }
}

/// The atomic integers that hold words.
pub trait Storage {
    fn read(&self) -> u64;
    fn write(&self, bits: u64);
    fn replace(&self, old: u64, new: u64) -> bool;
    fn untyped(&self) -> AnyWord<'_>;
}

/// A word whose type no longer matters.
#[derive(Clone, Copy)]
pub enum AnyWord<'a> {
    Narrow(&'a AtomicU32),
    Wide(&'a AtomicU64),
}

impl AnyWord<'_> {
    #[inline(always)]
    pub fn address(self) -> usize {
        match self {
            Self::Narrow(word) => word.as_ptr() as usize,
            Self::Wide(word) => word.as_ptr() as usize,
        }
    }

    #[inline(always)]
    pub fn read(self) -> u64 {
        match self {
            Self::Narrow(word) => word.read(),
            Self::Wide(word) => word.read(),
        }
    }

    #[inline(always)]
    pub fn write(self, bits: u64) {
        match self {
            Self::Narrow(word) => word.write(bits),
            Self::Wide(word) => word.write(bits),
        }
    }
}

macro_rules! storage {
    ($($variant:ident($atomic:ty): $integer:ty),*) => {$(
        impl Storage for $atomic {
            #[inline(always)]
            fn read(&self) -> u64 {
                self.load(Acquire).into()
            }
            #[inline(always)]
            fn write(&self, bits: u64) {
                self.store(bits as $integer, Release);
            }
            #[inline(always)]
            fn replace(&self, old: u64, new: u64) -> bool {
                self.compare_exchange(old as $integer, new as $integer, SeqCst, SeqCst).is_ok()
            }
            #[inline(always)]
            fn untyped(&self) -> AnyWord<'_> {
                AnyWord::$variant(self)
            }
        }
    )*};
}
storage!(Narrow(AtomicU32): u32, Wide(AtomicU64): u64);

/// A value that fits one atomic integer.
pub trait Word: Copy {
    type Storage: Storage + Shared;
    fn pack(self) -> u64;
    fn unpack(bits: u64) -> Self;
}

/// Implements [`Word`] from a pair of conversions.
macro_rules! word {
    ($type:ty as $storage:ident, |$value:ident| $pack:expr, |$bits:ident| $unpack:expr) => {
        impl $crate::memory::Word for $type {
            type Storage = core::sync::atomic::$storage;
            #[inline(always)]
            fn pack(self) -> u64 {
                let $value = self;
                $pack
            }
            #[inline(always)]
            fn unpack($bits: u64) -> Self {
                $unpack
            }
        }
    };
}
pub(crate) use word;

word!(bool as AtomicU32, |value| value.into(), |bits| bits != 0);
word!(u32 as AtomicU32, |value| value.into(), |bits| bits as u32);
word!(i32 as AtomicU32, |value| (value as u32).into(), |bits| bits as i32);
word!(u64 as AtomicU64, |value| value, |bits| bits);
word!(i64 as AtomicU64, |value| value as u64, |bits| bits as i64);
word!(
    Pid as AtomicU64,
    |pid| u64::from(pid.space.0) << 32 | u64::from(pid.number as u32),
    |bits| Pid { number: bits as i32, space: PidSpace((bits >> 32) as u32) }
);

/// A value that no transaction covers: a hint, or a word with a protocol of its own.
///
/// Every load acquires and every store releases. So stores take effect in program order, both for
/// a reader without a lock and for a survivor that looks at what a killed writer left.
#[repr(transparent)]
pub struct Atomic<T: Word>(T::Storage);

impl<T: Word> Atomic<T> {
    #[inline(always)]
    pub fn load(&self) -> T {
        T::unpack(self.0.read())
    }

    #[inline(always)]
    pub fn store(&self, value: T) {
        self.0.write(value.pack());
    }

    /// Compares and swaps, with a full barrier.
    #[inline(always)]
    pub fn replace(&self, old: T, new: T) -> bool {
        // Damage can set bits that no value has. A loop that loads and replaces must still end.
        let replace_stray = |bits| {
            bits != old.pack()
                && T::unpack(bits).pack() == old.pack()
                && self.0.replace(bits, new.pack())
        };
        self.0.replace(old.pack(), new.pack()) || replace_stray(self.0.read())
    }

    #[inline(always)]
    pub fn untyped(&self) -> AnyWord<'_> {
        self.0.untyped()
    }
}

/// Where a `T` lies in the namespace, in granules. It is the same in every process.
pub struct Offset<T>(NonZeroU32, PhantomData<fn() -> T>);

impl<T> Offset<T> {
    #[inline(always)]
    pub fn new(granules: u32) -> Option<Self> {
        NonZeroU32::new(granules).map(|granules| Self(granules, PhantomData))
    }

    #[inline(always)]
    pub fn granules(self) -> u32 {
        self.0.get()
    }

    #[inline(always)]
    pub fn bytes(self) -> usize {
        self.0.get() as usize * GRANULE
    }

    pub fn cast<U>(self) -> Offset<U> {
        Offset(self.0, PhantomData)
    }
}

impl<T> Clone for Offset<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Offset<T> {}

impl<T> PartialEq for Offset<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Word for Option<Offset<T>> {
    type Storage = AtomicU32;

    #[inline(always)]
    fn pack(self) -> u64 {
        self.map_or(0, Offset::granules).into()
    }

    #[inline(always)]
    fn unpack(bits: u64) -> Self {
        Offset::new(bits as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_with_stray_bits_is_replaced_by_its_value() {
        let word = Atomic::<bool>(AtomicU32::new(6));
        assert!(!word.replace(false, true));
        assert!(word.replace(word.load(), false));
        assert_eq!(word.0.read(), 0);
    }
}
