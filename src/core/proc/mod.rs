//! The namespace as Linux shows it under /proc: three listings and eleven settings.

mod drafts;
mod listing;
mod numbers;
mod settings;
mod snapshot;

pub(crate) use drafts::Drafts;
pub use drafts::{apply_drafts, draft_behind, has_drafts, open_draft, refill_draft};
pub use listing::Listing;
pub use settings::Setting;
pub use snapshot::ProcFile;
use snapshot::Snapshot;

use crate::memory::{Shared, digest};
use crate::registry::Limits;
use crate::transaction::Lock;

pub(crate) const LAYOUT: u64 = digest(&[Lock::<Drafts>::LAYOUT, Limits::LAYOUT]);
