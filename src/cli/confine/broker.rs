//! The process that stays outside the sandbox. It runs no guest and reads no trace.
//!
//! Its standard input is a socket to the confined process, which first sends its [`BrokerConfig`].
//! Whatever comes later may be a guest's doing. When the socket closes, however that process has
//! ended, the broker clears up and ends too.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use reprise_base::fs::{Direct, Folders, Found};
use reprise_event::Database;
use reprise_store::Store;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::grants::{Grants, Request};
use super::wire::{self, Answer};

/// The only argument of the command, when it is to be a broker.
pub const ARGUMENT: &str = "--broker";

/// What the broker may be asked for, and what it clears up at the end.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BrokerConfig {
    pub grants: Grants,
    /// To remove at the end.
    pub folders: Vec<OsString>,
    /// A database whose write-ahead log is to be removed, which the confined process cannot do.
    pub database: Option<OsString>,
}

pub fn serve() -> io::Result<()> {
    // These may be sent to every process of our name. The broker ignores them, since the confined
    // process still has its outputs to finish.
    for signal in [SIGINT, SIGTERM, SIGHUP, libc::SIGPWR] {
        signal_hook::flag::register(signal, Default::default())?;
    }
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (mut config, _): (BrokerConfig, _) = wire::receive(&socket)?;
    // The system's cleaner of old temporary files passes over a folder that is locked.
    let _locks = Vec::from_iter(
        config
            .folders
            .iter()
            .flat_map(File::open)
            .filter(|it| it.lock_shared().is_ok()),
    );
    while let Ok((request, files)) = wire::receive(&socket) {
        let (answer, file): (Answer, _) = match carry_out(request, &files, &mut config.grants) {
            Ok(Reply::Done) => (Ok(Vec::new()), None),
            Ok(Reply::File(file)) => (Ok(Vec::new()), Some(file)),
            Ok(Reply::Found(found)) => (Ok(found), None),
            Err(error) => (Err((error.raw_os_error(), error.to_string())), None),
        };
        let _ = wire::send(&socket, &answer, file.as_ref().map(AsFd::as_fd).as_slice());
    }
    clear_up(&config);
    Ok(())
}

enum Reply {
    Done,
    File(File),
    Found(Vec<Found>),
}

fn carry_out(request: Request, files: &[File], grants: &mut Grants) -> io::Result<Reply> {
    if !grants.allow(&request) {
        return Err(ErrorKind::PermissionDenied.into());
    }
    match (request, files) {
        (Request::Create(path, existing), []) => {
            Direct.create(path.as_ref(), existing).map(Reply::File)
        }
        (Request::CreateFolder(path), []) => {
            Direct.create_folder(path.as_ref()).map(|()| Reply::Done)
        }
        (Request::Stage(folder), []) => Direct.stage(folder.as_ref()).map(Reply::File),
        (Request::Publish(path, existing, durability), [staged]) => Direct
            .publish(staged, path.as_ref(), existing, durability)
            .map(|()| Reply::Done),
        (Request::Remove(path), []) => Direct.remove(path.as_ref()).map(|()| Reply::Done),
        (Request::Open(path), []) => Direct.open(path.as_ref()).map(Reply::File),
        (Request::Walk(root), []) => Ok(Reply::Found(Direct.walk(root.as_ref()))),
        (Request::Run(words), [stdin, stdout, stderr]) => {
            start(&words, [stdin, stdout, stderr].map(AsFd::as_fd)).map(Reply::File)
        }
        (Request::Narrow(to), []) => {
            grants.narrow(&to);
            Ok(Reply::Done)
        }
        _ => Err(ErrorKind::InvalidInput.into()),
    }
}

pub fn command(
    words: &[OsString],
    [stdin, stdout, stderr]: [BorrowedFd; 3],
) -> io::Result<Command> {
    let (program, arguments) = words.split_first().ok_or(ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments);
    command.stdin(stdin.try_clone_to_owned()?);
    command.stdout(stdout.try_clone_to_owned()?);
    command.stderr(stderr.try_clone_to_owned()?);
    Ok(command)
}

/// Returns a pipe that will carry the program's status.
fn start(words: &[OsString], streams: [BorrowedFd; 3]) -> io::Result<File> {
    let mut child = command(words, streams)?.spawn()?;
    let (reader, mut writer) = io::pipe()?;
    std::thread::spawn(move || writer.write_all(&child.wait()?.into_raw().to_le_bytes()));
    Ok(OwnedFd::from(reader).into())
}

fn clear_up(config: &BrokerConfig) {
    for folder in &config.folders {
        let _ = std::fs::remove_dir_all(folder);
    }
    if let Some(path) = &config.database {
        let _ = Database::tidy(path.as_ref());
    }
    // The confined process cannot list the indexes, which hold other guests' memory.
    if let Some(store) = Store::open_default()
        .ok()
        .filter(|store| store.index_budget > 0)
    {
        let _ = store.trim_indexes(store.index_budget);
    }
}
