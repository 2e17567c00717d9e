//! The manual page and the completion scripts, both made from the commands' own help.

use std::io::{self, Write};

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::cli::Cli;

const CLOSING_SECTIONS: &str = include_str!("manual.roff");

pub fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public_commands(), "sysvshim", &mut script);
    script
}

/// One page for all the commands.
pub fn page() -> io::Result<Vec<u8>> {
    let mut tool = public_commands().disable_help_subcommand(true);
    tool.build();
    let mut page = Vec::new();
    let front = Man::new(tool.clone());
    front.render_title(&mut page)?;
    front.render_name_section(&mut page)?;
    front.render_synopsis_section(&mut page)?;
    front.render_description_section(&mut page)?;
    write_examples(&tool, &mut page)?;
    writeln!(page, ".SH COMMANDS")?;
    for command in tool.get_subcommands() {
        write_command(command, &mut page)?;
    }
    page.extend(CLOSING_SECTIONS.bytes());
    Ok(page)
}

/// The tool without its internal commands, which completion scripts would offer though hidden.
fn public_commands() -> Command {
    let all = Cli::command();
    Command::new("sysvshim")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .long_about(all.get_long_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .args(all.get_arguments().cloned())
        .subcommand_required(true)
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

fn write_command(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let manual = Man::new(command.clone());
    let mut sections = Vec::new();
    manual.render_synopsis_section(&mut sections)?;
    manual.render_description_section(&mut sections)?;
    manual.render_options_section(&mut sections)?;
    writeln!(page, ".SS {}", command.get_name())?;
    for line in String::from_utf8_lossy(&sections).lines() {
        writeln!(page, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
    }
    write_examples(command, page)
}

fn write_examples(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    writeln!(page, ".PP\n.nf\n{}\n.fi", examples.replace('-', r"\-").replace('\'', r"\(aq"))
}
