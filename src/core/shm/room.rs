//! Choosing the file system for a new segment.
//!
//! Touching a page for which the file system has no room raises `SIGBUS`, and allocating all pages
//! at once would waste memory. So room is set aside by accounting. An area's *ceiling* is its free
//! space plus what the reserved segments there have touched already, and their lengths together
//! never pass it. Touching and deleting leave the ceiling as it is, so it is measured with no lock.

use super::backing::Site;
use super::common::Common;
use super::segment::Segment;
use crate::memory::View;
use crate::process::Tick;
use crate::registry::Object;
use crate::store::Area;
use crate::{Attempt, Errno, refuse};

/// A measurement from this very tick serves again if it leaves this much to spare.
const PLENTY: u64 = 1 << 30;
/// The most that is left free beside the state file, for queues and sets to grow into.
const MOST_HEADROOM: u64 = 64 << 20;

/// A site, which is good while the bytes reserved in its area stay within the ceiling.
#[derive(Clone, Copy)]
pub struct Plan {
    pub site: Site,
    ceiling: u64,
}

impl Plan {
    pub fn holds(&self, common: &Common) -> bool {
        !self.site.is_reserved || self.fits(common)
    }

    fn fits(&self, common: &Common) -> bool {
        common.reserved(self.site.area).get().saturating_add(self.site.length) <= self.ceiling
    }
}

/// Finds room for `length` bytes. `None` means that no file system has it.
pub fn plan(view: View, length: u64, is_reserved: bool) -> Attempt<Option<Plan>> {
    let (common, main) = (Common::of(view), Site { area: Area::MAIN, length, is_reserved });
    let remembered = Plan { site: main, ceiling: common.ceiling.load().saturating_sub(PLENTY) };
    if common.measured.load() == Tick::now() && remembered.fits(common) {
        return Ok(Some(remembered));
    }
    // Linux's own test.
    if is_reserved && length > memory_and_swap() {
        return refuse(Errno::NOMEM);
    }
    let beside = |size: u64| (size / 16).min(MOST_HEADROOM);
    if let found @ Some(_) = measure(view, main, beside)? {
        return Ok(found);
    }
    let overflow = view.files().overflow(length);
    if let Ok(Some(area)) = overflow
        && let found @ Some(_) = measure(view, Site { area, ..main }, |_| 0)?
    {
        return Ok(found);
    }
    match (measure(view, main, |_| 0)?, overflow) {
        (found @ Some(_), _) => Ok(found),
        _ if !is_reserved => Ok(Some(Plan { site: main, ceiling: 0 })),
        (None, Err(cause)) => {
            view.files().report(cause);
            refuse(Errno::NOMEM)
        }
        (None, Ok(_)) => Ok(None),
    }
}

fn memory_and_swap() -> u64 {
    let system = rustix::system::sysinfo();
    (system.totalram + system.totalswap) * u64::from(system.mem_unit)
}

/// A plan for the site, if it fits with some of the file system's size left as `headroom`.
fn measure(view: View, site: Site, headroom: fn(u64) -> u64) -> Attempt<Option<Plan>> {
    let (common, files) = (Common::of(view), view.files().within(site.area));
    let sizes = || {
        let space = files.space().ok()?;
        let bytes = |blocks: u64| blocks.saturating_mul(space.f_frsize);
        let is_unlimited = space.f_blocks == 0;
        let (size, free) = (bytes(space.f_blocks), bytes(space.f_bavail));
        Some(if is_unlimited {
            (u64::MAX, memory_and_swap().max(PLENTY) << 10)
        } else {
            (size, free)
        })
    };
    let up_to = |ceiling| Some(Plan { site, ceiling }).filter(|plan| plan.fits(common));
    // A process that cannot see the file system goes by what the others last saw of it.
    let Some((size, free)) = sizes() else {
        let known = Some(common.ceiling.load()).filter(|&ceiling| ceiling != 0);
        return Ok(up_to(known.unwrap_or(u64::MAX)).filter(|_| site.area == Area::MAIN));
    };
    if site.area == Area::MAIN {
        common.ceiling.store(free.min(memory_and_swap()).max(1));
        common.measured.store(Tick::now());
    }
    let less_headroom = |ceiling: u64| up_to(ceiling.saturating_sub(headroom(size)));
    if let found @ Some(_) = less_headroom(free) {
        return Ok(found);
    }
    if less_headroom(free.saturating_add(common.reserved(site.area).get()).min(size)).is_none() {
        return Ok(None);
    }
    // Only now does it matter how much has been touched, which takes a system call for each file.
    let mut touched = 0;
    for found in Segment::registry(view).iter(view) {
        let backing = &found?.0.backing;
        if backing.site().is_reserved && backing.site().area == site.area {
            touched += backing.resident(view).min(backing.site().length);
        }
        if less_headroom(free + touched).is_some() {
            break;
        }
    }
    // A page that was touched meanwhile must not count as free too.
    Ok(less_headroom(sizes().map_or(0, |(_, still_free)| still_free.min(free)) + touched))
}
