//! The process's table of attachments.

use super::process;
use sysvshim_core::View;
use sysvshim_core::address_space::{NamespaceTag, OwnSpace};

static SPACE: OwnSpace = OwnSpace::new(view_of);

#[inline]
pub fn space() -> &'static OwnSpace {
    &SPACE
}

fn view_of(tag: NamespaceTag) -> Option<View<'static>> {
    let mut views = process::connections().filter_map(|it| Some(it.namespace()?.view()));
    views.find(|&view| NamespaceTag::of(view) == tag)
}
