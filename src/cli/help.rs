//! The top page of `--help`, which lists the commands by job.

use clap::Command;

/// A test checks that every command is in one of these.
const GROUPS: [(&str, &[&str]); 8] = [
    ("Get started", &["demo", "doctor"]),
    ("Record", &["record", "prepare", "exec"]),
    ("Replay and analyze", &["info", "replay", "analyze"]),
    ("Referee a game", &["report", "worker", "cgc", "score"]),
    (
        "Investigate a server",
        &["export", "model", "diagnose", "recover"],
    ),
    ("Debug backwards", &["debug", "diff", "branch"]),
    ("Share evidence", &["pack", "keygen", "verify"]),
    (
        "Other commands",
        &["store", "limits", "schema", "completions", "manual"],
    ),
];

/// Clap has only one heading for subcommands, so the list goes in the page's template.
pub fn grouped(command: Command) -> Command {
    let style = *command.get_styles().get_header();
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n\n");
    for (heading, names) in GROUPS {
        template += &format!("{style}{heading}:{style:#}\n");
        for name in names {
            let about = command.find_subcommand(name).and_then(Command::get_about);
            template += &format!("  {name:<12} {}\n", about.expect("it is a command"));
        }
        template += "\n";
    }
    template += &format!("{style}Options:{style:#}\n{{options}}{{after-help}}");
    command.help_template(template)
}
