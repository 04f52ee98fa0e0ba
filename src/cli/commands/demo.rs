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

#[derive(clap::Args)]
pub struct Args {}

pub fn run(Args {}: Args) -> Result<Status> {
    let folder = reprise_base::fs::access::private_temp_dir()
        .context("cannot make a folder for the trace")?;
    let toy = folder.path().join("toy");
    unpack(&toy).with_context(|| format!("cannot write {}", toy.display()))?;
    let path = folder.path().join("demo.trace");
    let toy = toy.display();
    let trace = &*path.to_string_lossy();

    let words = [
        "record",
        "-o",
        trace,
        "--copy",
        &format!("{toy}:/demo"),
        "--",
        "sh",
        "/demo/session.sh",
    ];
    let recorded = show(
        "Record a whole Linux machine, in which a toy service meets five clients:",
        &words,
    )?;
    if recorded != Status::SUCCESS {
        return Ok(recorded);
    }
    let size = text::count(Trace::open(&path)?.size());
    // The user may go on to explore it.
    let _ = folder.keep();

    let caption = format!(
        "\nThe trace is {size} bytes, and holds none of that output. Replay computes it again:"
    );
    let replayed = show(&caption, &["replay", trace])?;
    if replayed != Status::SUCCESS {
        return Ok(replayed);
    }

    let caption = "\nVet it. Each crash and leak is traced back to its bug, \
        and to the bytes that set that off:";
    let vetted = show(caption, &["analyze", trace, "--flag", "/tmp/flag"])?;

    let program = std::env::args_os()
        .next()
        .map_or("reprise".into(), |path| path.to_string_lossy().into_owned());
    print::line(&format!(
        "\nTry next:\n  \
         grep -B3 BUG {toy}/notes.c\n  \
         {program} analyze {trace} --flag /tmp/flag --json\n  \
         {program} analyze {trace} -a syscalls -p notes\n  \
         {program} debug {trace} --flag /tmp/flag\n  \
         {program} record -o shell.trace -- sh"
    ));
    // The alerts are what it came for.
    Ok(if vetted == Status::ALERT {
        Status::SUCCESS
    } else {
        vetted
    })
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
fn show(caption: &str, words: &[&str]) -> Result<Status> {
    let typed = text::command(&words.iter().map(|&word| word.into()).collect::<Vec<_>>());
    print::line(&format!("{caption}\n$ reprise {typed}"));
    let status = Command::new("/proc/self/exe")
        .arg0("reprise")
        .args(words)
        .stdin(Stdio::null())
        .status()?;
    Ok(status
        .code()
        .map_or(Status::INTERRUPTED, |code| Status(code as u8)))
}
