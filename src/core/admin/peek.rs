//! `sysvshim peek`: a queue's messages, which stay where they are.

use super::{Options, Result, cause, visit};
use crate::memory::View;
use crate::msg::Queue;
use crate::namespace::Namespace;
use crate::namespace::find;
use crate::registry::{Id, Key, Object};
use crate::store::{Absence, Cause};
use crate::{Attempt, Errno, Failure, LAYOUT, migration};
use std::path::Path;

/// How a user names a queue.
#[derive(Clone, Copy, Debug)]
pub enum QueueName {
    Id(i32),
    Key(i32),
}

/// A queue's ID, and the type and the text of each of its messages, oldest first.
pub struct Peeked {
    pub id: i32,
    pub messages: Vec<(i64, Vec<u8>)>,
}

/// Returns `None` if there is no such queue. A namespace of an older format is not migrated.
pub fn peek(directory: &Path, options: &Options, name: QueueName) -> Result<Option<Peeked>> {
    options.look(directory, |request| {
        let peeked = match Namespace::open(request, LAYOUT, Absence::Refuse) {
            Err(Cause::OlderFormat) => {
                let (preview, _) = migration::preview(&find(request, LAYOUT, Absence::Refuse)?)?;
                named(preview.view(), name).and_then(|(queue, Id(id))| {
                    Ok(Peeked { id, messages: queue.copy_messages(preview.view())? })
                })
            }
            opened => visit(&opened?, |call| {
                let (queue, id) = named(call.view, name)?;
                Ok(Peeked { id: id.0, messages: queue.peek(call, id)? })
            }),
        };
        match peeked {
            Err(Failure::Refused(Errno::IDRM)) => Ok(None),
            peeked => peeked.map(Some).map_err(cause),
        }
    })
}

/// Fails with `EIDRM` if there is none, as locking one does if it has just been removed.
fn named(view: View<'_>, name: QueueName) -> Attempt<(&Queue, Id)> {
    let is_named = |&(queue, id): &(&Queue, Id)| match name {
        QueueName::Id(wanted) => id == Id(wanted),
        QueueName::Key(key) => Key(key) != Key::PRIVATE && queue.header().key.get() == Key(key),
    };
    let mut all = Queue::registry(view).iter(view);
    all.find(|it| it.as_ref().map_or(true, is_named)).unwrap_or(Err(Errno::IDRM.into()))
}
