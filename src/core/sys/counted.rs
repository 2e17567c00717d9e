//! An `Arc` without the heap, for values that are too large to pass around on a small stack.
#![allow(unsafe_code)]

use crate::Result;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering::AcqRel};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// A value in a mapping of its own, which goes with its last owner.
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
        let mut new = Self::new()?;
        // SAFETY: it has no other owner yet.
        let result = fill(unsafe { &mut new.0.as_mut().value });
        Ok((new, result))
    }

    /// The default value may pass through this frame, which is gone before any other is needed.
    #[inline(never)]
    fn new() -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new, aligned to a page, large enough, and ours alone.
        unsafe {
            let room =
                mmap_anonymous(ptr::null_mut(), size_of::<Inner<T>>(), access, MapFlags::PRIVATE)?;
            let inner = room.cast::<Inner<T>>();
            (&raw mut (*inner).owners).write(AtomicUsize::new(1));
            (&raw mut (*inner).value).write(T::default());
            Ok(Self(NonNull::new_unchecked(inner)))
        }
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
