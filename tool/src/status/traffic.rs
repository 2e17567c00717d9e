//! How many messages a second pass through each queue, between two looks of `status --watch`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sysvshim_core::admin::{Queue, Snapshot};
use sysvshim_core::sys::time::{self, Nanoseconds, SECOND};

/// What each queue had sent and received at one look.
#[derive(Serialize, Deserialize)]
pub struct Counts {
    at: Nanoseconds,
    by_id: BTreeMap<i32, [u32; 2]>,
}

impl Counts {
    pub fn of(snapshot: &Snapshot) -> Self {
        let by_id = snapshot.queues.iter().map(|it| (it.object.id, it.traffic)).collect();
        Self { at: time::now(), by_id }
    }
}

pub struct Traffic<'a> {
    earlier: &'a Counts,
    seconds: f64,
}

impl<'a> Traffic<'a> {
    pub fn between(earlier: &'a Counts, later: &Counts) -> Self {
        Self { earlier, seconds: (later.at - earlier.at) as f64 / SECOND as f64 }
    }

    /// The messages sent and received in a second. A queue that is new started from zero.
    pub fn rates(&self, queue: &Queue) -> [f64; 2] {
        let earlier = self.earlier.by_id.get(&queue.object.id).unwrap_or(&[0; 2]);
        // A count that a killed sender's transaction took back has fallen by one.
        let passed = |end: usize| (queue.traffic[end].wrapping_sub(earlier[end]) as i32).max(0);
        [0, 1].map(|end| f64::from(passed(end)) / self.seconds)
    }
}
