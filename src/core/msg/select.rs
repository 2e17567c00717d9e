//! Choosing the message that a receiver asks for.

use super::queue::{Head, Queue};
use super::ring::{Item, Position, items};
use crate::Attempt;
use crate::Failure;
use crate::caller::Call;
use crate::journal::Field;
use crate::memory::View;
use crate::transaction::Guard;

/// How many records a search passes before it builds the type index.
const SHORT_SEARCH: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Selector {
    Oldest,
    Kind(i64),
    Except(i64),
    /// The lowest type that is at most this.
    Lowest(i64),
}

impl Selector {
    #[inline(always)]
    pub fn new(kind: i64, except: bool) -> Self {
        match kind {
            0 => Self::Oldest,
            ..0 => Self::Lowest(kind.saturating_neg()),
            _ if except => Self::Except(kind),
            _ => Self::Kind(kind),
        }
    }

    #[inline(always)]
    pub fn accepts(self, kind: i64) -> bool {
        match self {
            Self::Oldest => true,
            Self::Kind(wanted) => kind == wanted,
            Self::Except(unwanted) => kind != unwanted,
            Self::Lowest(highest) => kind <= highest,
        }
    }
}

/// What a receiver wants, in the form that is stored while it sleeps.
#[derive(Clone, Copy)]
pub struct ReceiveRequest {
    pub kind: i64,
    /// Non-zero for `MSG_EXCEPT`. Copying a `bool` with its padding would stall the processor.
    pub except: u64,
    /// A longer message gives `E2BIG`.
    pub longest: usize,
}

impl ReceiveRequest {
    #[inline(always)]
    pub fn selector(self) -> Selector {
        Selector::new(self.kind, self.except != 0)
    }

    /// The last two are for the type and the size of the message that it is given.
    pub fn words(self) -> [u64; 5] {
        [self.kind as u64, self.except, self.longest as u64, 0, 0]
    }

    pub fn from_words(words: &[Field<u64>]) -> Attempt<Self> {
        let [kind, except, longest, _, _] = words else { return Err(Failure::Damaged) };
        Ok(Self { kind: kind.get() as i64, except: except.get(), longest: longest.get() as usize })
    }
}

impl Queue {
    /// The message to receive. Finding none leaves [`Head::known_end`] up to date.
    #[inline(always)]
    pub(super) fn select<'n>(
        &self,
        call: &mut Call<'n>,
        head: &Guard<Head>,
        request: ReceiveRequest,
    ) -> Attempt<Option<Item<'n>>> {
        let oldest = loop {
            let start = head.start.get();
            if start == head.known_end.load() {
                let end = self.end.get();
                call.pace.receiving.found(end.wrapping_sub(start));
                if start == end {
                    return Ok(None);
                }
                head.known_end.store(end);
            }
            match Item::message_at(call.view, start)? {
                Some(message) => break message,
                None => self.pass_record(call, head)?,
            }
        };
        let is_wanted = request.kind == 0 || (request.kind == oldest.kind && request.except == 0);
        if is_wanted && !head.by_type.is_active() {
            return Ok(Some(oldest));
        }
        let found = self.search(call, head, request.selector())?;
        found.map(|at| Item::message_at(call.view, at)?.ok_or(Failure::Damaged)).transpose()
    }

    #[inline(never)]
    fn search(
        &self,
        call: &mut Call,
        head: &Guard<Head>,
        selector: Selector,
    ) -> Attempt<Option<Position>> {
        let (view, start, end, index) =
            (call.view, head.start.get(), self.end.get(), &head.by_type);
        head.known_end.store(end);
        if !index.is_active()
            && let Some(answer) = scan(view, head, selector, SHORT_SEARCH)?
        {
            return Ok(answer);
        }
        let messages = || self.contents().messages;
        let mut bring_up_to_date = || {
            let reads_every_type = matches!(selector, Selector::Lowest(_) | Selector::Except(_));
            if !index.is_active() || (reads_every_type && index.is_too_large_for(messages)) {
                call.briefly(|call| index.restart(call.begin(head.held()), start, messages()))?;
            }
            index.extend(call, head.held(), end)
        };
        match bring_up_to_date() {
            Ok(()) => {}
            Err(Failure::NoRoom | Failure::Busy) => {
                let tx = call.begin(head.held());
                index.deactivate(&tx)?;
                tx.commit();
                return scan(view, head, selector, usize::MAX).map(Option::flatten);
            }
            Err(failure) => return Err(failure),
        }
        let accepts = |kind| selector.accepts(kind);
        match selector {
            Selector::Kind(kind) => index.oldest_of(view, kind),
            Selector::Lowest(_) => index.lowest(view, accepts),
            Selector::Oldest | Selector::Except(_) => scan(view, head, selector, SHORT_SEARCH)?
                .map_or_else(|| index.oldest(view, accepts), Ok),
        }
    }
}

/// The answer of a plain search, or `None` if it would pass more than `limit` records.
fn scan(
    view: View,
    head: &Head,
    mut selector: Selector,
    limit: usize,
) -> Attempt<Option<Option<Position>>> {
    let mut best = None;
    for (passed, message) in items(view, head.start.get(), head.known_end.load()).enumerate() {
        let message = message?;
        if passed == limit {
            return Ok(None);
        }
        if message.is_message() && selector.accepts(message.kind) {
            best = Some(message.at);
            match selector {
                Selector::Lowest(_) if message.kind > 1 => {
                    selector = Selector::Lowest(message.kind - 1)
                }
                _ => break,
            }
        }
    }
    Ok(Some(best))
}
