//! Standing in for `/proc/sysvipc` and for the System V settings in `/proc/sys/kernel`.
//!
//! A thread that opens one of them for reading gets a snapshot, which is a file in memory. One that
//! opens a setting for writing gets the setting's draft, as a preloaded thread does.

mod descriptors;
mod opening;
mod paths;

pub use descriptors::StandIns;
pub use opening::Opening;

use nix::Result;

use crate::attachments::Client;
use crate::held::Held;
use crate::proxy::protocol::{Action, Reply, Request};

/// Has a proxy do something for the thread. If that yields a draft, `with_draft` runs while the
/// proxy still has it open, and its result takes the reply's place.
async fn ask(
    held: &mut Held<'_>,
    client: Client<'_>,
    action: Action,
    with_draft: impl AsyncFnOnce(&mut Held<'_>, &[u8]) -> Result<Reply>,
) -> Result<Reply> {
    let proxy = match client.process.borrow_proxy() {
        Ok(proxy) => proxy,
        Err(errno) => return Ok(Reply::Failed(errno as i32)),
    };
    let request = |action| Request { identity: client.identity.clone(), action };
    let mut reply = proxy.ask(&request(action)).await?;
    if let Reply::Draft(path) = reply {
        reply = with_draft(held, &path).await?;
        proxy.ask(&request(Action::CloseDraft)).await?;
    }
    client.process.give_back(proxy, held);
    Ok(reply)
}
