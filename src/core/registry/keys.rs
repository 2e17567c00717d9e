//! The hash table from keys to objects.
//!
//! It grows by linear hashing: each new key splits a bucket or two, so no call ever pays for a
//! whole rehash. Chains run through the objects themselves.

use super::Identity;
use crate::namespace::{Caller, Field, Link, Paged, View, shared, word};
use crate::{DAMAGED, Result};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Key(pub i32);

word!(Key as AtomicU32, |key| (key.0 as u32).into(), |bits| Key(bits as i32));

const LEAST_BUCKETS: u32 = 1024;
const BUCKETS_PER_KEY: u32 = 2;
const GROUP: u32 = 16;

impl Key {
    pub const PRIVATE: Self = Self(libc::IPC_PRIVATE);

    /// Programs number their keys in runs. A run keeps to neighbouring buckets, which spares the
    /// cache, and cannot collide with itself; different runs are scattered.
    #[inline(always)]
    fn hash(self) -> u32 {
        let run = u64::from(self.0 as u32 / LEAST_BUCKETS).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (self.0 as u32)
            .wrapping_add(((run ^ run >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32) as u32)
    }
}

shared! {
    pub struct Keys {
        pub buckets: Paged<[Link<Identity>; GROUP as usize]>,
        splits: Field<u32>,
        pub count: Field<u32>,
    }
}

fn next(identity: &Identity) -> &Link<Identity> {
    &identity.next_in_bucket
}

impl Keys {
    #[inline(always)]
    fn size(&self) -> u32 {
        LEAST_BUCKETS + self.splits.get() % (1 << 28)
    }

    #[inline(always)]
    fn number(key: Key, size: u32) -> u32 {
        let span = size.next_power_of_two();
        let number = key.hash() & (span - 1);
        if number < size { number } else { number - span / 2 }
    }

    #[inline(always)]
    fn bucket<'n>(&self, view: &View<'n>, number: u32) -> Result<Option<&'n Link<Identity>>> {
        Ok(self.buckets.get(view, number / GROUP)?.map(|group| &group[(number % GROUP) as usize]))
    }

    fn home<'n>(&self, view: &View<'n>, key: Key) -> Result<&'n Link<Identity>> {
        self.bucket(view, Self::number(key, self.size()))?.ok_or(DAMAGED)
    }

    #[inline(always)]
    pub fn find<'n>(&self, view: &View<'n>, key: Key) -> Result<Option<&'n Identity>> {
        let Some(first) = self.bucket(view, Self::number(key, self.size()))? else {
            return Ok(None);
        };
        for identity in view.walk(first, next) {
            let identity = identity?;
            if identity.key.get() == key {
                return Ok(Some(identity));
            }
        }
        Ok(None)
    }

    /// Makes room for one more key. Commits.
    pub fn provide(&self, caller: &Caller) -> Result<()> {
        self.buckets.provide(caller, 0)?;
        for _ in 0..BUCKETS_PER_KEY {
            if self.size() < self.count.get().saturating_mul(BUCKETS_PER_KEY) {
                self.split(caller)?;
            }
        }
        Ok(())
    }

    fn split(&self, caller: &Caller) -> Result<()> {
        let number = self.size();
        let new = &self.buckets.provide(caller, number / GROUP)?[(number % GROUP) as usize];
        let mut link = self.bucket(caller, number - (1 << number.ilog2()))?.ok_or(DAMAGED)?;
        caller.reserve(3 * caller.walk(link, next).count() + 1)?;
        for identity in caller.walk(link, next) {
            let identity = identity?;
            if Self::number(identity.key.get(), number + 1) == number {
                link.set(caller, next(identity).get());
                caller.push(new, next, identity);
            } else {
                link = next(identity);
            }
        }
        self.splits.set(caller, self.splits.get() + 1);
        caller.commit();
        Ok(())
    }

    pub fn insert(&self, caller: &Caller, identity: &Identity) -> Result<()> {
        caller.push(self.home(caller, identity.key.get())?, next, identity);
        self.count.set(caller, self.count.get() + 1);
        Ok(())
    }

    /// Makes the object private.
    pub fn remove(&self, caller: &Caller, identity: &Identity) -> Result<()> {
        if identity.key.get() != Key::PRIVATE {
            caller.unlink(self.home(caller, identity.key.get())?, next, identity)?;
            self.count.set(caller, self.count.get() - 1);
            identity.key.set(caller, Key::PRIVATE);
        }
        Ok(())
    }

    /// How many objects the chains hold.
    pub fn recount(&self, view: &View) -> Result<usize> {
        let length = |first| view.walk(first, next).try_fold(0, |sum, node| node.map(|_| sum + 1));
        (0..self.size()).map(|number| self.bucket(view, number)?.map_or(Ok(0), length)).sum()
    }
}
