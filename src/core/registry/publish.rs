//! Keeping a default namespace's list of keys up to date, and asking the other users' lists.

use super::{Header, Id, Key, Locked, Numbering, Object, Registry};
use crate::caller::Call;
use crate::memory::{Area, View};
use crate::store::location::published::{Entry, INDEXES, List, Position, Publisher};
use crate::{Attempt, Done, Errno, Failure};

#[inline(always)]
fn publisher(view: View<'_>) -> Option<Publisher<'_>> {
    Publisher::at(view.files().directory())
}

fn entry(publisher: Publisher, header: &Header) -> Entry {
    let (owner, creator) = (header.uid.get(), header.creator_uid.get());
    publisher.entry(header.key.get().0, if creator == 0 { owner } else { creator })
}

impl<T: Object> Registry<T> {
    const NUMBER: usize = T::AREA as usize - Area::Queues as usize;

    fn position(view: View, id: Id) -> Position {
        Position { registry: Self::NUMBER, index: Numbering::of(view).index(id).0 }
    }

    /// Turns "no such key" into a refusal if another user's default namespace holds the key.
    #[cold]
    pub(super) fn unless_elsewhere(view: View, key: Key, failure: Failure) -> Failure {
        let publisher = publisher(view).filter(|_| failure == Errno::NOENT.into());
        let rival = publisher.and_then(|it| it.expect_no_rival(Self::NUMBER, key.0).err());
        rival.map_or(failure, Failure::from)
    }

    /// Whether the list, if there is one, says what it should.
    pub fn is_published(&self, view: View) -> bool {
        let mut is_right = true;
        self.compare(view, |_, _, _| is_right = false).is_ok() && is_right
    }

    /// Calls `mend` with what belongs at each position where the list says something else.
    fn compare(&self, view: View, mut mend: impl FnMut(Publisher, Position, Entry)) -> Attempt<()> {
        let Some(publisher) = publisher(view) else { return Ok(()) };
        let Some(list): Option<List> = publisher.read() else { return Ok(()) };
        let highest = self.used.highest(view)?.map_or(0, |index| index.0);
        let mut listed = list.entries(Self::NUMBER).fuse();
        for index in 0..INDEXES {
            let found = listed.next();
            if found.is_none() && index > highest {
                break;
            }
            let object = self.at(view, super::Index(index))?;
            let wanted = object.map_or(Entry::default(), |it| entry(publisher, it.0.header()));
            if found.unwrap_or_default() != wanted {
                mend(publisher, Position { registry: Self::NUMBER, index }, wanted);
            }
        }
        Ok(())
    }
}

impl<T: Object> Locked<'_, T> {
    /// Runs `create`. A default namespace first publishes the object, and then makes sure that no
    /// other default holds its key.
    #[inline(always)]
    pub(super) fn create_published<'n>(
        &self,
        call: &mut Call<'n>,
        key: Key,
        create: impl FnOnce(&mut Call<'n>, &Self) -> Attempt<Done<Id>>,
    ) -> Attempt<Done<Id>> {
        let Some(publisher) = publisher(call.view) else { return create(call, self) };
        let position = self.announce(call, publisher, key)?;
        let created = create(call, self);
        if let Some(position) = position.filter(|_| !matches!(created, Ok(Done(Ok(_))))) {
            publisher.write(position, Entry::default());
        }
        created
    }

    /// Returns where the coming object has been published, if it concerns other users.
    #[inline(never)]
    fn announce(&self, call: &Call, publisher: Publisher, key: Key) -> Attempt<Option<Position>> {
        let Self { registry, counts } = self;
        let entry = publisher.entry(key.0, call.identity.credentials.uid);
        let next = counts.ids.peek(call.view, &registry.used, counts.live.get())?;
        let Some(id) = next.filter(|_| entry != Entry::default()) else { return Ok(None) };
        let position = Registry::<T>::position(call.view, id);
        publisher.write(position, entry);
        if key != Key::PRIVATE {
            let withdraw = |_: &_| publisher.write(position, Entry::default());
            publisher.expect_no_rival(position.registry, key.0).inspect_err(withdraw)?;
        }
        Ok(Some(position))
    }

    /// Takes an object that is being removed off the list.
    #[inline]
    pub(super) fn withdraw(&self, view: View, header: &Header) {
        if let Some(publisher) = publisher(view)
            && let Some(id) = header.id.get()
            && entry(publisher, header) != Entry::default()
        {
            publisher.write(Registry::<T>::position(view, id), Entry::default());
        }
    }

    pub fn republish(&self, view: View) -> Attempt<()> {
        self.registry.compare(view, |publisher, position, entry| publisher.write(position, entry))
    }
}
