//! The hash table from keys to objects.
//!
//! It grows by linear hashing: each new key splits a bucket or two, so no call ever pays for a
//! whole rehash. Chains run through the objects themselves.

use super::Header;
use crate::caller::Call;
use crate::journal::{Field, Link};
use crate::memory::{View, shared, word};
use crate::transaction::{Held, Paged, Transaction};
use crate::{Attempt, Failure::Damaged};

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
        pub buckets: Paged<[Link<Header>; GROUP as usize]>,
        splits: Field<u32>,
        pub count: Field<u32>,
    }
}

fn next(header: &Header) -> &Link<Header> {
    &header.next_in_bucket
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
    fn bucket<'n>(&self, view: View<'n>, number: u32) -> Attempt<Option<&'n Link<Header>>> {
        Ok(self.buckets.get(view, number / GROUP)?.map(|group| &group[(number % GROUP) as usize]))
    }

    fn home<'n>(&self, view: View<'n>, key: Key) -> Attempt<&'n Link<Header>> {
        self.bucket(view, Self::number(key, self.size()))?.ok_or(Damaged)
    }

    #[inline(always)]
    pub fn find<'n>(&self, view: View<'n>, key: Key) -> Attempt<Option<&'n Header>> {
        let Some(first) = self.bucket(view, Self::number(key, self.size()))? else {
            return Ok(None);
        };
        for header in view.walk(first, next) {
            let header = header?;
            if header.key.get() == key {
                return Ok(Some(header));
            }
        }
        Ok(None)
    }

    fn wanted_size(&self) -> u32 {
        self.count.get().saturating_mul(BUCKETS_PER_KEY)
    }

    /// Makes sure that [`Keys::grow`] will find a page for its buckets.
    pub fn provide(&self, call: &mut Call) -> Attempt<()> {
        self.buckets.provide(call, self.wanted_size().saturating_sub(1) / GROUP).map(drop)
    }

    /// Makes room for one more key.
    pub fn grow(&self, call: &mut Call, held: Held) -> Attempt<()> {
        for _ in 0..BUCKETS_PER_KEY {
            if self.size() < self.wanted_size() {
                self.split(call, held)?;
            }
        }
        Ok(())
    }

    fn split(&self, call: &mut Call, held: Held) -> Attempt<()> {
        let (view, number) = (call.view, self.size());
        let new = &self.buckets.provide(call, number / GROUP)?[(number % GROUP) as usize];
        let mut link = self.bucket(view, number - (1 << number.ilog2()))?.ok_or(Damaged)?;
        call.reserve(3 * view.walk(link, next).count() + 1)?;
        let tx = call.begin(held);
        for header in view.walk(link, next) {
            let header = header?;
            if Self::number(header.key.get(), number + 1) == number {
                tx.set(link, next(header).get())?;
                tx.push(new, next, header)?;
            } else {
                link = next(header);
            }
        }
        tx.set(&self.splits, self.splits.get() + 1)?;
        tx.commit();
        Ok(())
    }

    pub fn insert(&self, tx: &Transaction, header: &Header) -> Attempt<()> {
        tx.push(self.home(tx.view(), header.key.get())?, next, header)?;
        tx.set(&self.count, self.count.get() + 1)
    }

    /// Makes the object private.
    pub fn remove(&self, tx: &Transaction, header: &Header) -> Attempt<()> {
        if header.key.get() != Key::PRIVATE {
            tx.unlink(self.home(tx.view(), header.key.get())?, next, header)?;
            tx.set(&self.count, self.count.get() - 1)?;
            tx.set(&header.key, Key::PRIVATE)?;
        }
        Ok(())
    }

    /// How many objects the chains hold.
    pub fn recount(&self, view: View) -> Attempt<usize> {
        let length = |first| view.walk(first, next).try_fold(0, |sum, node| node.map(|_| sum + 1));
        (0..self.size()).map(|number| self.bucket(view, number)?.map_or(Ok(0), length)).sum()
    }
}
