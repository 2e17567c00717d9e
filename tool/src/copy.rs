//! `sysvshim copy`.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use sysvshim_core::admin::{self, Options};
use sysvshim_core::store::Absence;

use crate::namespace::{Namespace, Sharing};
use crate::private::Private;
use crate::visit::Visit;

#[derive(Args)]
pub struct Arguments {
    /// The namespace to copy: a name, or the absolute path of a directory
    from: OsString,
    /// The new namespace, which must not exist yet
    to: OsString,
    #[command(flatten)]
    sharing: Sharing,
}

pub fn copy(arguments: &Arguments) -> Result<()> {
    let from = Namespace::existing(Some(&arguments.from), &arguments.sharing)?;
    ensure!(
        Visit::of(&from.directory)?.is_none(),
        "{} belongs to another user, so copy it as that user",
        from.directory.display()
    );
    let to = admin::directory(&arguments.to, Absence::Create)?;
    let is_vacant =
        |path: &Path| fs::read_dir(path).map_or(!path.exists(), |mut it| it.next().is_none());
    ensure!(is_vacant(&to), "{} exists already; remove it, or choose another name", to.display());

    // The copy gets its name only when it is whole, so that a kill cannot leave half of one.
    let parent = to.parent().expect("a namespace is never the root");
    let cannot_create = || format!("cannot create {}", to.display());
    fs::create_dir_all(parent).with_context(cannot_create)?;
    let draft = Private::claim_in(parent).with_context(cannot_create)?;
    let copy = |from: &Path, options: &Options| admin::copy(from, options, draft.directory());
    copy(&from.directory, &from.options).with_context(cannot_create)?;
    draft.keep_as(&to).with_context(cannot_create)
}
