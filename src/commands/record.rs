//! `reprise record`

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reprise_guest::{CopySpec, Job, Request, System};
use reprise_pc::Ram;
use reprise_recorder::{Guest, RawMode, RecordError, Recording, Run, Streams};
use reprise_schema::{Ending, Engine};
use reprise_store::Store;

use super::Emulation;
use crate::engine::{self, Choice};
use crate::{Status, text};

/// How many of the console's last lines explain a crash.
const LAST_LINES: usize = 30;

#[derive(clap::Parser)]
pub struct Args {
    /// The trace to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace the trace if it exists
    #[arg(long)]
    force: bool,
    #[arg(long, value_enum, default_value = "auto")]
    engine: Choice,
    /// A kernel to boot instead of Debian's
    #[arg(long, value_name = "BZIMAGE")]
    kernel: Option<PathBuf>,
    /// An initramfs whose files the guest starts with
    #[arg(long, value_name = "FILE")]
    initrd: Option<PathBuf>,
    /// More arguments for the kernel
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    append: Vec<String>,
    /// The guest's memory, such as 256M or 2G
    #[arg(long, value_name = "SIZE", default_value = "512M", value_parser = memory)]
    memory: u64,
    /// End the run after this long, with status 124
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Copy a file or folder into the guest, with the libraries of its programs
    #[arg(long, value_name = "HOST[:GUEST]")]
    copy: Vec<CopySpec>,
    /// Set a variable; none comes from this environment
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(OsString, OsString)>,
    /// Run as this name in the guest, or UID[:GID] [default: root]
    #[arg(long)]
    user: Option<String>,
    /// Run in this folder [default: one with the current folder's path]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Show the kernel's console on standard error
    #[arg(long)]
    console: bool,
    /// Say nothing unless something goes wrong
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    emulation: Emulation,
    /// The command to run in the guest
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Sizes are binary, and a bare number is in MiB.
fn memory(text: &str) -> Result<u64> {
    let (number, unit) =
        text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim().to_ascii_uppercase().as_str() {
        "" | "M" | "MB" | "MIB" => 20,
        "G" | "GB" | "GIB" => 30,
        _ => bail!("give a whole number of M or G, such as 256M"),
    };
    let bytes = number.parse::<u64>().ok().and_then(|number| number.checked_mul(1 << shift));
    bytes.filter(|bytes| (4 << 20..=Ram::MAX_SIZE).contains(bytes)).context("give a size from 4M to 64G")
}

fn seconds(text: &str) -> Result<Duration> {
    let duration =
        text.strip_suffix('s').unwrap_or(text).parse().ok().and_then(|s| Duration::try_from_secs_f64(s).ok());
    duration.filter(|duration| !duration.is_zero()).context("give a number of seconds above zero")
}

fn variable(text: &str) -> Result<(OsString, OsString)> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).context("give NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

pub fn run(args: Args) -> Result<Status> {
    let streams = |console| {
        let mut streams = Streams::standard().context("cannot watch for signals")?;
        if console {
            streams.show_console(text::Harmless(io::stderr()));
        }
        Ok(streams)
    };
    record(args, RawMode::terminal(), streams).map_err(with_last_words)
}

/// `streams` is asked for only once the guest is ready, and is told whether to show its console.
pub fn record(
    args: Args,
    terminal: Option<reprise_guest::Terminal>,
    streams: impl FnOnce(bool) -> Result<Streams>,
) -> Result<Status> {
    check_output(&args.output, args.force)?;
    if args.engine == Choice::Kvm {
        engine::check_host().map_err(|why| {
            anyhow!("cannot record on KVM: {why}. Use --engine emu, which works on any host")
        })?;
    }
    let progress: &dyn Fn(&str) = if args.quiet { &|_| {} } else { &text::note };
    let store = Store::open_default()?;
    let system = System::resolve(&store, args.kernel.as_deref(), args.initrd.as_deref(), progress)?;
    let guest = Guest { system, memory: args.memory, append: args.append.join(" ") };

    let command = args.command.iter().map(|word| word.to_string_lossy().into()).collect();
    let defaults = Request::new(args.command);
    let workdir = args.workdir.unwrap_or(defaults.workdir);
    let job = Job::assemble(
        &store,
        &Request { copies: args.copy, env: args.env, user: args.user, workdir, terminal, ..defaults },
    )?;

    let engine = match args.engine {
        Choice::Kvm => Engine::Kvm,
        Choice::Emu => Engine::Emu,
        Choice::Auto => {
            let (engine, why) = engine::choose(&store, || Ok(&guest), false, progress)?;
            progress(&format!("recording on the {engine} engine: {why}"));
            engine
        }
    };
    let recorder = engine::recorder(&store, engine, args.emulation.backend());
    let run = Run {
        snapshot: recorder.snapshot(&guest, progress)?,
        job,
        timeout: args.timeout,
        kernel: guest.kernel(),
        command,
    };

    let mut trace = create(&args.output, args.force)?;
    let raw_mode =
        terminal.map(|_| RawMode::enter()).transpose().context("cannot hand the terminal to the guest")?;
    let recording = recorder.record(run, &mut streams(args.console)?, &mut trace);
    drop(raw_mode);
    Ok(conclude(&recording?, &args.output))
}

fn check_output(path: &Path, force: bool) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    match (path.display(), path.symlink_metadata()) {
        (path, Ok(found)) if found.is_dir() => bail!("{path} is a folder; give -o the name of a file"),
        (path, Ok(_)) if !force => bail!("{path} exists; give --force to replace it"),
        (path, _) if !folder.is_dir() => {
            bail!("cannot write {path}: there is no folder {}", folder.display())
        }
        _ => Ok(()),
    }
}

/// An old trace is unlinked and not overwritten, since a replay may have it mapped.
fn create(path: &Path, force: bool) -> Result<File> {
    let file = match force && path.exists() {
        true if path.is_file() => fs::remove_file(path).and_then(|()| File::create_new(path)),
        true => File::create(path),
        false => File::create_new(path),
    };
    file.with_context(|| format!("cannot write {}", path.display()))
}

fn conclude(Recording { ending, last_words, .. }: &Recording, trace: &Path) -> Status {
    let kept = format!("{} replays up to that point", trace.display());
    let (status, message) = match ending {
        Ending::Exited(status) => return Status(*status),
        Ending::TimedOut => (Status::TIMED_OUT, format!("{ending}; {kept}")),
        Ending::Interrupted => (Status::INTERRUPTED, format!("{ending}; {kept}")),
        Ending::Failed => (Status::RECORD_ERROR, format!("{ending}: {}", text::lines(last_words))),
        _ => {
            let cause =
                panic_message(last_words).unwrap_or_else(|| format!("{ending} before the command ended"));
            (
                Status::RECORD_ERROR,
                format!("{cause}; {kept}, and `reprise replay --console` shows all that the kernel said"),
            )
        }
    };
    text::note(&message);
    status
}

fn panic_message(console: &[u8]) -> Option<String> {
    let console = text::lines(console);
    let reason = console.rsplit_once("Kernel panic - not syncing: ")?.1.lines().next()?;
    let advice = if console.contains("Out of memory") { ", perhaps for want of --memory" } else { "" };
    Some(format!("the guest's kernel panicked ({reason}){advice}"))
}

/// A failed boot leaves no trace, so its console is shown now or never.
pub fn with_last_words(error: anyhow::Error) -> anyhow::Error {
    let Some(RecordError::Boot { last_words, .. }) = error.downcast_ref() else { return error };
    let console = text::lines(last_words);
    let lines: Vec<_> = console.lines().map(|line| format!("  {line}")).collect();
    let tail = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n");
    match panic_message(last_words) {
        Some(panic) => anyhow!("{error}; {panic}. Its last words:\n{tail}"),
        None if tail.is_empty() => anyhow!("{error}. It said nothing on its console"),
        None => anyhow!("{error}. Its last words:\n{tail}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for text in ["2048", "2048M", "2g", "2 GiB", "2GB"] {
            assert_eq!(memory(text).unwrap(), 2 << 30, "{text}");
        }
        for text in ["", "G", "1.5G", "-1M", "3M", "65G", "99999999999999999G", "2T"] {
            assert!(memory(text).is_err(), "{text}");
        }
    }
}
