//! `sysvshim check`.

use std::process::ExitCode;

use anyhow::Result;
use sysvshim_core::admin;

use crate::namespace::Choice;
use crate::output::{self, count, escape};

pub fn check(choice: &Choice) -> Result<ExitCode> {
    let namespace = choice.existing()?;
    let broken = namespace.join(admin::check)?;
    let directory = escape(&namespace.directory);
    if broken.is_empty() {
        output::print(format!("{directory} is sound\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    // The verdict stands even if the reader has gone.
    let _ = output::print(broken.iter().map(|line| escape(line) + "\n").collect::<String>());
    output::complain(format_args!(
        "{directory} has {}; stop its programs and run `sysvshim remove {directory}`",
        count(broken.len() as u64, "broken invariant")
    ));
    Ok(ExitCode::FAILURE)
}
