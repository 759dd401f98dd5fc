//! Groups the commands by who uses them, and gives each an example, in `--help` and the man pages.

use std::path::Path;

use anyhow::Context as _;
use clap::{
    Command, CommandFactory,
    builder::styling::{AnsiColor, Style, Styles},
};

use super::{Cli, terminal::say};

const HEADING: Style = AnsiColor::Green.on_default().bold();
const LITERAL: Style = AnsiColor::Cyan.on_default().bold();

/// Each example starts with its command's name. A command can have several.
const GROUPS: &[(&str, &[&str])] = &[
    (
        "Setting up",
        &[
            "demo --web",
            "init ~/shop --client claude-code",
            "selftest",
            "check",
            "policy explain create_refund '{\"capture_id\": \"CAPTURE0000000002\"}'",
            "policy test cases.toml",
            "policy replay draft.toml --since 30d",
            "policy suggest",
            "go-live --dry-run",
            "go-live --chat slack --channel C0123456789 --approver support-lead=U0123456789",
        ],
    ),
    (
        "Deciding",
        &[
            "pending",
            "show cs_as1v2ra2kxaaw8vm",
            "find ana@example.com",
            "find --customer ana@example.com --json",
            "approve cs_as1v2ra2kxaaw8vm --code 5D50-66R0-ZHAC",
            "deny cs_as1v2ra2kxaaw8vm --reason \"We sent a replacement\"",
            "ask-again cs_as1v2ra2kxaaw8vm",
            "resolve cs_as1v2ra2kxaaw8vm confirmed",
            "halt --agent support",
            "resume --agent support",
            "clear-breaker --agent support",
        ],
    ),
    (
        "Bookkeeping and audit",
        &[
            "report --month 2026-12",
            "reconcile --since 7d",
            "log --since 24h --event refused",
            "verify-log",
            "verify-log bundle.jsonl --public-key shop.pub",
            "evidence cs_as1v2ra2kxaaw8vm --html",
            "checkpoint",
        ],
    ),
    (
        "Running it",
        &[
            "serve --http 127.0.0.1:8700",
            "worker",
            "console --link",
            "connect http://127.0.0.1:8700/mcp --key-file support.key",
            "agent add support --customer ana@example.com",
            "agent list",
            "agent revoke support",
            "pin",
        ],
    ),
    (
        "Keeping the ledger",
        &[
            "backup copy.db",
            "migrate-store copy.db",
            "prune --before 180d --dry-run",
            "erase --customer ana@example.com",
            "keygen --audit",
            "seal",
        ],
    ),
    (
        "Tools",
        &[
            "simulate paypal --port 8080",
            "simulate stripe",
            "simulate lithic",
            "simulate swipe cs_as1v2ra2kxaaw8vm \"20 USD\" --merchant Acme",
            "schema",
            "completions bash",
            "man ~/.local/share/man/man1",
        ],
    ),
];

/// The command line, as it is parsed and explained.
pub fn command() -> Command {
    let styles = Styles::styled().header(HEADING).usage(HEADING).literal(LITERAL);
    let root = Cli::command().styles(styles).max_term_width(100).disable_help_subcommand(false);
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n{}\n{HEADING}Options:{HEADING:#}\n{{options}}\n\n\
         Start with {LITERAL}countersign demo{LITERAL:#}. {LITERAL}countersign help COMMAND{LITERAL:#} shows examples.",
        grouped(&root)
    );
    with_examples(root, "").help_template(template)
}

fn grouped(root: &Command) -> String {
    let mut text = String::new();
    for (heading, examples) in GROUPS {
        text += &format!("\n{HEADING}{heading}:{HEADING:#}\n");
        let mut names = Vec::from_iter(examples.iter().filter_map(|it| it.split(' ').next()));
        names.dedup();
        for name in names {
            let about = root.find_subcommand(name).and_then(Command::get_about);
            let about = about.map(ToString::to_string).unwrap_or_default();
            text += &format!("  {LITERAL}{name:13}{LITERAL:#}  {about}\n");
        }
    }
    text
}

/// `path` is what a person types between `countersign` and the names of this one's commands.
fn with_examples(parent: Command, path: &str) -> Command {
    parent.mut_subcommands(|command| {
        let path = format!("{path}{} ", command.get_name());
        let all = GROUPS.iter().flat_map(|(_, examples)| *examples);
        let own = all.filter(|example| format!("{example} ").starts_with(&path));
        let lines: String = own.map(|example| format!("\n  countersign {example}")).collect();
        with_examples(command, &path).after_help(format!("{HEADING}Examples:{HEADING:#}{lines}"))
    })
}

pub fn write_man_pages(folder: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(command(), folder))
        .with_context(|| format!("cannot write the man pages into {}", folder.display()))?;
    say!("Wrote the man pages into {}.", folder.display());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_parses() {
        for example in GROUPS.iter().flat_map(|(_, examples)| *examples) {
            let words = shlex::split(&format!("countersign {example}")).unwrap();
            let fault = command().try_get_matches_from(words).err().map(|error| error.kind());
            // A key's file is read while parsing, and there is none here.
            let lacks_a_file =
                example.ends_with(".pub").then_some(clap::error::ErrorKind::ValueValidation);
            assert_eq!(fault, lacks_a_file, "{example}");
        }
    }

    #[test]
    fn every_command_has_an_example_and_every_argument_a_description() {
        let root = command();
        let mut commands = Vec::from_iter(root.get_subcommands().filter(|it| !it.is_hide_set()));
        while let Some(command) = commands.pop() {
            let name = command.get_name();
            assert!(
                command.get_after_help().unwrap().to_string().contains("countersign "),
                "{name}"
            );
            assert!(
                command.get_about().unwrap().to_string().len() <= 63,
                "{name} is cut at 80 columns"
            );
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{name} {}", argument.get_id());
            }
            commands.extend(command.get_subcommands());
        }
    }
}
