//! Atomics that have the real ones' layout, so that they can lie in a namespace, and loom's
//! meaning.
//!
//! In an execution, each address gets one of loom's atomics at its first use. loom counts the
//! making of an atomic as a write, so they are all made beforehand, as zeroes, and each holds the
//! difference from real memory. That is kept in its top bits, so that sums wrap as they should.

pub use core::sync::atomic::{
    AtomicBool, AtomicI32, AtomicPtr, AtomicUsize, Ordering, compiler_fence,
};

use super::fault::weakened;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

type Modelled = Rc<loom::sync::atomic::AtomicU64>;

const MOST_ADDRESSES: usize = 400;

struct Memory {
    unused: Vec<Modelled>,
    used: HashMap<usize, Modelled>,
}

thread_local! {
    static MEMORY: RefCell<Option<Memory>> = const { RefCell::new(None) };
    /// Where the namespace is mapped.
    pub static SHARED: RefCell<Range<usize>> = const { RefCell::new(0..0) };
}

pub fn begin() {
    let unused = (0..MOST_ADDRESSES).map(|_| Modelled::default()).collect();
    MEMORY.set(Some(Memory { unused, used: HashMap::new() }));
}

pub fn end() {
    MEMORY.set(None);
}

pub fn is_modelling() -> bool {
    MEMORY.with_borrow(Option::is_some)
}

fn modelled(address: usize) -> Option<Modelled> {
    MEMORY.with_borrow_mut(|memory| {
        let Memory { unused, used } = memory.as_mut()?;
        Some(used.entry(address).or_insert_with(|| unused.pop().expect("more addresses")).clone())
    })
}

loom::thread_local!(static HAS_WRITTEN_IN_TOTAL_ORDER: Cell<bool> = Cell::new(false));

/// loom lets a `SeqCst` read overtake a `SeqCst` write, which no processor does. So a fence goes
/// between exactly those two. These return the ordering to give loom.
fn reading(order: Ordering) -> Ordering {
    if weakened(order) == SeqCst && HAS_WRITTEN_IN_TOTAL_ORDER.with(Cell::take) {
        loom::sync::atomic::fence(SeqCst);
    }
    weakened(order)
}

fn writing(order: Ordering) -> Ordering {
    if weakened(order) == SeqCst {
        HAS_WRITTEN_IN_TOTAL_ORDER.with(|flag| flag.set(true));
    }
    weakened(order)
}

pub fn fence(order: Ordering) {
    if is_modelling() && weakened(order) != Relaxed {
        loom::sync::atomic::fence(order);
    }
}

fn as_load(order: Ordering) -> Ordering {
    match order {
        Release => Relaxed,
        AcqRel => Acquire,
        other => other,
    }
}

macro_rules! atomics {
    ($($name:ident: $integer:ty),*) => {$(
        #[derive(Default)]
        #[repr(transparent)]
        pub struct $name(core::sync::atomic::$name);

        impl $name {
            const SHIFT: u32 = 64 - <$integer>::BITS;

            pub const fn new(value: $integer) -> Self {
                Self(core::sync::atomic::$name::new(value))
            }

            pub fn as_ptr(&self) -> *mut $integer {
                self.0.as_ptr()
            }

            pub fn real(&self) -> &core::sync::atomic::$name {
                &self.0
            }

            fn encode(&self, value: $integer) -> u64 {
                u64::from(value.wrapping_sub(self.0.load(Relaxed))) << Self::SHIFT
            }

            fn decode(&self, bits: u64) -> $integer {
                ((bits >> Self::SHIFT) as $integer).wrapping_add(self.0.load(Relaxed))
            }

            pub fn load(&self, order: Ordering) -> $integer {
                let Some(it) = modelled(self.as_ptr() as usize) else { return self.0.load(order) };
                self.decode(it.load(reading(order)))
            }

            pub fn store(&self, value: $integer, order: Ordering) {
                match modelled(self.as_ptr() as usize) {
                    Some(it) => it.store(self.encode(value), writing(order)),
                    None => self.0.store(value, order),
                }
            }

            pub fn swap(&self, value: $integer, order: Ordering) -> $integer {
                match modelled(self.as_ptr() as usize) {
                    Some(it) => self.decode(it.swap(self.encode(value), writing(order))),
                    None => self.0.swap(value, order),
                }
            }

            pub fn compare_exchange(
                &self,
                old: $integer,
                new: $integer,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$integer, $integer> {
                let Some(it) = modelled(self.as_ptr() as usize) else {
                    return self.0.compare_exchange(old, new, success, failure);
                };
                let (old, new) = (self.encode(old), self.encode(new));
                let result = it.compare_exchange(old, new, writing(success), weakened(failure));
                result.map(|bits| self.decode(bits)).map_err(|bits| self.decode(bits))
            }

            pub fn fetch_add(&self, amount: $integer, order: Ordering) -> $integer {
                let Some(it) = modelled(self.as_ptr() as usize) else {
                    return self.0.fetch_add(amount, order);
                };
                self.decode(it.fetch_add(u64::from(amount) << Self::SHIFT, writing(order)))
            }

            pub fn fetch_sub(&self, amount: $integer, order: Ordering) -> $integer {
                self.fetch_add(amount.wrapping_neg(), order)
            }

            pub fn fetch_max(&self, other: $integer, order: Ordering) -> $integer {
                self.change(order, |value| value.max(other))
            }

            pub fn fetch_or(&self, bits: $integer, order: Ordering) -> $integer {
                self.change(order, |value| value | bits)
            }

            fn change(&self, order: Ordering, change: impl Fn($integer) -> $integer) -> $integer {
                let mut guess = self.0.load(Relaxed);
                loop {
                    match self.compare_exchange(guess, change(guess), order, as_load(order)) {
                        Ok(old) => return old,
                        Err(found) => guess = found,
                    }
                }
            }
        }
    )*};
}

atomics!(AtomicU8: u8, AtomicU32: u32, AtomicU64: u64);

/// Copies with no ordering at all, so that only the core's own can make a text arrive whole.
///
/// # Safety
/// As for `ptr::copy`.
pub unsafe fn copy(to: *mut u8, from: *const u8, length: usize) -> bool {
    let is_shared = |byte: *const u8| SHARED.with_borrow(|range| range.contains(&byte.addr()));
    for at in 0..length {
        // SAFETY: the caller vouches for both ranges, and an `AtomicU8` is a byte.
        unsafe {
            let (to, from) = (to.add(at), from.add(at));
            let byte =
                if is_shared(from) { (*from.cast::<AtomicU8>()).load(Relaxed) } else { *from };
            if is_shared(to) { (*to.cast::<AtomicU8>()).store(byte, Relaxed) } else { *to = byte }
        }
    }
    true
}
