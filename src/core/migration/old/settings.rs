//! The limits, and the drafts through which programs write them.

use super::State;
use super::offsets::root;
use crate::proc::Setting;
use crate::sys::text::Text;

/// Each limit is stored exclusive-or its default, in this order.
const DEFAULTS: [i64; 11] =
    [8192, 16384, 32000, 32000, 32000 * 32000, 500, 32000, HUGE, HUGE, 4096, 0];
const HUGE: i64 = (u64::MAX - (1 << 24)) as i64;
const REMOVAL_FORCED: usize = 10;

/// Which limits a setting shows, and the number of its draft.
fn place(setting: Setting) -> (core::ops::Range<usize>, usize) {
    match setting {
        Setting::MsgMax => (0..1, 0),
        Setting::MsgMnb => (1..2, 1),
        Setting::MsgMni => (2..3, 2),
        Setting::Sem => (3..7, 3),
        Setting::ShmMax => (7..8, 4),
        Setting::ShmAll => (8..9, 5),
        Setting::ShmMni => (9..10, 6),
        Setting::ShmRmidForced => (10..11, 7),
        Setting::MsgNextId => (0..0, 8),
        Setting::SemNextId => (0..0, 9),
        Setting::ShmNextId => (0..0, 10),
    }
}

impl State<'_> {
    fn limit(self, number: usize) -> i64 {
        self.root.part(root::LIMITS).u64(8 * number) as i64 ^ DEFAULTS.get(number).unwrap_or(&0)
    }

    pub(super) fn is_removal_forced(self) -> bool {
        self.limit(REMOVAL_FORCED) != 0
    }

    /// The text that gives the setting its value, unless the setting is not made of limits.
    pub fn limits(self, setting: Setting) -> Option<Text<96>> {
        let (mut text, mut digits) = (Text::new(), itoa::Buffer::new());
        for value in place(setting).0.map(|number| self.limit(number)) {
            let is_signed = setting == Setting::Sem;
            let value = if is_signed { digits.format(value) } else { digits.format(value as u64) };
            text.push(value.as_bytes()).push(b" ");
        }
        (!text.is_empty()).then_some(text)
    }

    /// The identity of the draft's file, and how much of that has been applied.
    pub fn open_draft(self, setting: Setting) -> Option<(u64, u64)> {
        let number = place(setting).1;
        let draft = self.root.part(root::DRAFTS).element(number, 16);
        (self.root.u32(root::OPEN_DRAFTS) >> number & 1 == 1).then(|| (draft.u64(0), draft.u64(8)))
    }
}
