//! `reprise demo`

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::cli::print;
use crate::status::Status;
use crate::text;
use crate::trace::Trace;

/// The toy service, its source for the user to read, and its clients.
const FILES: [(&str, &[u8]); 4] = [
    (
        "client",
        include_bytes!(concat!(env!("OUT_DIR"), "/client")),
    ),
    ("notes", include_bytes!(concat!(env!("OUT_DIR"), "/notes"))),
    ("notes.c", include_bytes!("../../../demo/notes.c")),
    ("session.sh", include_bytes!("../../../demo/session.sh")),
];

/// Where a step's standard output goes.
type Output = fn() -> Stdio;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(Args {}: Args) -> Result<Status> {
    let folder = reprise_base::fs::access::private_temp_dir()
        .context("cannot make a directory for the trace")?;
    let [toy, trace, database, report] = ["toy", "demo.trace", "demo.db", "report.html"]
        .map(|name| folder.path().join(name).display().to_string());
    unpack(Path::new(&toy)).with_context(|| format!("cannot write {toy}"))?;

    print::line("Record a whole Linux machine, in which a toy service answers five clients:");
    let copy = format!("{toy}:/demo");
    let record = ["record", "-o", &trace, "--copy", &copy];
    let recorded = show(
        &[&record[..], &["--", "sh", "/demo/session.sh"]].concat(),
        Stdio::inherit,
    )?;
    if recorded != Status::SUCCESS {
        return Ok(recorded);
    }
    let size = text::count(Trace::open(Path::new(&trace))?.size());
    // The user may go on to explore it.
    let _ = folder.keep();

    let replay = format!(
        "The trace is {size} bytes, and holds none of that output. Replay computes it again:"
    );
    let analyze = ["analyze", &trace, "--flag", "/tmp/flag"];
    let steps: [(&str, &[&str], Output); 4] = [
        (&replay, &["replay", &trace], Stdio::inherit),
        (
            "Look for attacks. Each crash and leak is traced to its bug and to the client's bytes:",
            &analyze,
            Stdio::inherit,
        ),
        (
            "Store those findings in a database:",
            &[&analyze[..], &["--db", &database]].concat(),
            // They have just been shown.
            Stdio::null,
        ),
        (
            "Write a report from the database:",
            &["report", "--db", &database, "-o", &report],
            Stdio::inherit,
        ),
    ];
    for (caption, words, output) in steps {
        print::line(&format!("\n{caption}"));
        let status = show(words, output)?;
        // Alerts are the point of the demo.
        if ![Status::SUCCESS, Status::ALERT].contains(&status) {
            return Ok(status);
        }
    }

    let program = std::env::args_os()
        .next()
        .map_or("reprise".into(), |path| path.to_string_lossy().into_owned());
    print::line(&format!(
        "\nTo explore further:\n  \
         grep -B3 BUG {toy}/notes.c\n  \
         {program} analyze {trace} -a syscalls -p notes\n  \
         {program} debug {trace} --flag /tmp/flag\n  \
         {program} record -o shell.trace -- sh\n\n\
         To open the report in your browser:\n  \
         xdg-open {}",
        text::command(&[report])
    ));
    Ok(Status::SUCCESS)
}

fn unpack(folder: &Path) -> io::Result<()> {
    fs::create_dir(folder)?;
    FILES.iter().try_for_each(|(name, contents)| {
        let mode = if name.ends_with(".c") { 0o644 } else { 0o755 };
        File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(folder.join(name))?
            .write_all(contents)
    })
}

/// Shows a command as it would be typed, and runs it. Each has a process, since each confines its
/// own.
fn show(words: &[&str], output: Output) -> Result<Status> {
    let typed = text::command(&words.iter().map(|&word| word.into()).collect::<Vec<_>>());
    print::line(&format!("$ reprise {typed}"));
    let status = Command::new("/proc/self/exe")
        .arg0("reprise")
        .args(words)
        .stdin(Stdio::null())
        .stdout(output())
        .status()?;
    Ok(status
        .code()
        .map_or(Status::INTERRUPTED, |code| Status(code as u8)))
}
