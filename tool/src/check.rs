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
        let (in_kernel, on_disk) = namespace.visit(admin::segments_elsewhere)?;
        let places =
            [(in_kernel, "the kernel's shared memory"), (on_disk, "an overflow directory")];
        let notes = places.iter().filter(|it| it.0 != 0).map(|&(segments, place)| {
            format!(
                "it keeps {} in {place}, which only `sysvshim copy` copies\n",
                count(segments, "segment")
            )
        });
        output::print(format!("{directory} is sound\n{}", notes.collect::<String>()))?;
        return Ok(ExitCode::SUCCESS);
    }
    // The verdict stands even if the reader has gone.
    let _ = output::print(broken.iter().map(|line| escape(line) + "\n").collect::<String>());
    let remedy = match broken.iter().all(|line| line.contains(" cannot be attached: ")) {
        true => format!(
            "{}; its other objects are sound",
            count(broken.len() as u64, "unreachable segment")
        ),
        false => format!(
            "{}; stop its programs and run `sysvshim remove {directory}`",
            count(broken.len() as u64, "broken invariant")
        ),
    };
    output::complain(format_args!("{directory} has {remedy}"));
    Ok(ExitCode::FAILURE)
}
