//! An `Arc` without the heap, for values that are too large to pass around on a small stack.
#![allow(unsafe_code)]

use crate::Result;
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::AcqRel};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// A value in a mapping of its own, which goes with its last owner, or in a [`Reserve`].
pub struct Counted<T>(NonNull<Inner<T>>);

struct Inner<T> {
    owners: AtomicUsize,
    value: T,
}

// SAFETY: owners only share the value, and the last one drops it in whatever thread.
unsafe impl<T: Send + Sync> Send for Counted<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for Counted<T> {}

impl<T: Default> Counted<T> {
    /// Has `fill` complete a default value in its final place, and returns what `fill` said too.
    pub fn build<R>(fill: impl FnOnce(&mut T) -> R) -> Result<(Self, R)> {
        // SAFETY: it is new.
        Ok(unsafe { Self::new()?.filled(fill) })
    }

    fn new() -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new, aligned to a page, large enough, and ours alone.
        unsafe {
            let room =
                mmap_anonymous(ptr::null_mut(), size_of::<Inner<T>>(), access, MapFlags::PRIVATE)?;
            Ok(Self::at(room.cast(), 1))
        }
    }

    /// The default value may pass through this frame, which is gone before any other is needed.
    ///
    /// # Safety
    /// Nothing else may use `room`, which must be a mapping unless an owner stays for ever.
    #[inline(never)]
    unsafe fn at(room: *mut Inner<T>, owners: usize) -> Self {
        // SAFETY: passed on to the caller.
        unsafe {
            (&raw mut (*room).owners).write(AtomicUsize::new(owners));
            (&raw mut (*room).value).write(T::default());
            Self(NonNull::new_unchecked(room))
        }
    }

    /// # Safety
    /// It must never have been cloned.
    unsafe fn filled<R>(mut self, fill: impl FnOnce(&mut T) -> R) -> (Self, R) {
        // SAFETY: nothing else refers to the value.
        let result = fill(unsafe { &mut self.0.as_mut().value });
        (self, result)
    }
}

/// Room in a static for the first value of a kind, since a mapping costs microseconds.
pub struct Reserve<T> {
    is_used: AtomicBool,
    room: UnsafeCell<MaybeUninit<Inner<T>>>,
}

// SAFETY: the room is reached only through the one `Counted` that gets it.
unsafe impl<T> Sync for Reserve<T> {}

impl<T: Default> Reserve<T> {
    pub const fn unused() -> Self {
        Self { is_used: AtomicBool::new(false), room: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    /// Like [`Counted::build`].
    pub fn build<R>(&'static self, fill: impl FnOnce(&mut T) -> R) -> Result<(Counted<T>, R)> {
        if self.is_used.swap(true, AcqRel) {
            return Counted::build(fill);
        }
        // SAFETY: only one caller comes here, and the reserve is an owner that stays.
        Ok(unsafe { Counted::<T>::at(self.room.get().cast(), 2).filled(fill) })
    }
}

/// Lends `f` a default value, which is on the stack only if there is no other memory.
pub fn with_spare<T: Default, R>(f: impl FnOnce(&mut T) -> R) -> R {
    match Counted::<T>::new() {
        // SAFETY: it has no other owner.
        Ok(mut spare) => f(unsafe { &mut spare.0.as_mut().value }),
        Err(_) => on_stack(f),
    }
}

/// Lends `f` a default value in a frame of its own.
#[inline(never)]
pub fn on_stack<T: Default, R>(f: impl FnOnce(&mut T) -> R) -> R {
    f(&mut T::default())
}

impl<T> Counted<T> {
    /// Keeps the value for the rest of the process's life.
    pub fn leak(self) -> &'static T {
        // SAFETY: this owner is never dropped, so the mapping stays.
        &unsafe { core::mem::ManuallyDrop::new(self).0.as_ref() }.value
    }

    fn inner(&self) -> &Inner<T> {
        // SAFETY: the mapping stays while it has an owner.
        unsafe { self.0.as_ref() }
    }
}

impl<T> core::ops::Deref for Counted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner().value
    }
}

impl<T> Clone for Counted<T> {
    fn clone(&self) -> Self {
        self.inner().owners.fetch_add(1, AcqRel);
        Self(self.0)
    }
}

impl<T> Drop for Counted<T> {
    fn drop(&mut self) {
        if self.inner().owners.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: this was the last owner, so nothing refers to the mapping.
            unsafe {
                self.0.drop_in_place();
                let _ = munmap(self.0.as_ptr().cast(), size_of::<Inner<T>>());
            }
        }
    }
}
