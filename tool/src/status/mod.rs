//! `sysvshim status`.

mod json;
mod processes;
mod text;
mod traffic;

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use sysvshim_core::admin;

use crate::namespace::Choice;
use crate::output;
use processes::Processes;
use traffic::{Counts, Traffic};

const REFRESH: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Look again every second until interrupted, and show the messages that pass each second
    #[arg(short, long)]
    watch: bool,
    /// Print JSON, one line for each look
    #[arg(long)]
    json: bool,
}

pub fn status(arguments: &Arguments) -> Result<()> {
    let namespace = arguments.choice.existing()?;
    let directory = &namespace.directory;
    let mut earlier = None;
    loop {
        let (report, counts) = namespace.look(|| {
            let (snapshot, processes) = (namespace.visit(admin::snapshot)?, Processes::new());
            let counts = Counts::of(&snapshot);
            let traffic = earlier.as_ref().map(|earlier| Traffic::between(earlier, &counts));
            let report = if arguments.json {
                output::json(&json::render(directory, &snapshot, &processes, traffic))? + "\n"
            } else {
                text::render(directory, &snapshot, &processes, traffic)
            };
            Ok((report, counts))
        })?;
        earlier = Some(counts);
        output::print(if arguments.watch && !arguments.json { frame(&report) } else { report })?;
        if !arguments.watch {
            return Ok(());
        }
        thread::sleep(REFRESH);
    }
}

/// On a terminal, each look replaces the last, and is cut short so that its top stays in view.
fn frame(text: &str) -> String {
    if !io::stdout().is_terminal() {
        return format!("{text}\n");
    }
    let height = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_row.into());
    let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
    if (3..=lines.len()).contains(&height) {
        let hidden = lines.split_off(height - 2);
        lines.push(format!("... and {} more lines", hidden.len()));
    }
    format!("{CLEAR_SCREEN}{WRAP_OFF}{}{WRAP_ON}\n", lines.join("\n"))
}
