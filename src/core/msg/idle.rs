//! The rings of queues that are empty.
//!
//! A busy queue runs empty all the time, and must not lose its ring each time. But thousands of
//! empty queues must not keep one each. So a namespace has a fixed number of places for queues that
//! keep their rings while empty. A queue that runs empty without a place takes the next one in
//! turn, and frees the ring of the queue that had it. The places are only hints, with no lock: a
//! kill can at worst leave one ring in use until memory runs short.

use super::chain::LARGEST_RING;
use super::queue::Queue;
use crate::Attempt;
use crate::caller::Call;
use crate::memory::{Area, Atomic, Root, shared};
use crate::registry::{Access, Id, Object};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// With rings of the largest size, the empty queues keep 8 MiB.
const PLACES: usize = 128;

shared! {
    pub struct IdleQueues {
        places: [Atomic<Option<Id>>; PLACES],
        /// How many places have been given out.
        turn: AtomicU32,
    }
}

impl Root for IdleQueues {
    const AREA: Area = Area::IdleQueues;
}

impl Queue {
    /// Follows a receive that may have emptied a ring on the heap. The caller holds no lock.
    #[cold]
    #[inline(never)]
    pub(super) fn note_drained(&self, call: &mut Call, id: Id) -> Attempt<()> {
        let (idle, head) = (call.view.root::<IdleQueues>(), self.head.unlocked());
        let is_large = self.ring(call.view, &head.first)?.capacity() > LARGEST_RING
            || head.by_type.is_too_large_for(|| 0);
        let has_place = idle.places[head.place.load() as usize % PLACES].load() == Some(id);
        if (has_place && !is_large) || self.contents().messages != 0 {
            return Ok(());
        }
        if is_large {
            return self.release_rings(call, id);
        }
        let turn = idle.turn.fetch_add(1, Relaxed);
        let place = &idle.places[turn as usize % PLACES];
        let previous = place.load();
        head.place.store(turn);
        place.store(Some(id));
        // The previous queue may have been removed, or be in use.
        if let Some(id) = previous {
            let _ =
                Self::registry(call.view).find(call, id).and_then(|it| it.release_rings(call, id));
        }
        Ok(())
    }

    fn release_rings(&self, call: &mut Call, id: Id) -> Attempt<()> {
        call.briefly(|call| self.lock(call, id, Access::NONE)?.release_rings(call))
    }
}

/// Frees all that the queues keep only for speed, because memory has run short.
pub fn release_idle_rings(call: &mut Call) -> Attempt<()> {
    for found in Queue::registry(call.view).iter(call.view) {
        let (queue, id) = found?;
        if queue.tail.unlocked().ring.get().is_some() {
            let _ = queue.lock(call, id, Access::NONE).and_then(|locked| {
                locked.release_rings(call)?;
                queue.compact(call, &locked.head)
            });
        }
    }
    Ok(())
}
