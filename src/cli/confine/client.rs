//! The confined process's connection to its broker.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Mutex, OnceLock};

use reprise_base::fs::{Direct, Durability, Existing, Folders, Found};
use reprise_event::lock;

use super::broker::{self, BrokerConfig};
use super::grants::{Grants, Request};
use super::wire::{self, Answer};

static CLIENT: OnceLock<Client> = OnceLock::new();

pub struct Client {
    socket: Mutex<UnixStream>,
    /// What the broker is asked for. All else is tried with the process's own rights.
    grants: Grants,
    /// There is none if TMPDIR is unusable. That is said when, and if, a temporary file is needed.
    temporary: Option<PathBuf>,
}

impl Client {
    pub fn get() -> Option<&'static Self> {
        CLIENT.get()
    }

    /// Starts the broker. If there is one already, it keeps only the grants that `config` has too.
    pub fn start_or_narrow(config: &BrokerConfig) -> io::Result<()> {
        if let Some(client) = Self::get() {
            return client
                .ask(&Request::Narrow(config.grants.clone()), &[])
                .map(drop);
        }
        let client = Self::start(config.clone())?;
        if let Some(folder) = &client.temporary {
            let _ = tempfile::env::override_temp_dir(folder);
        }
        reprise_base::fs::delegate_to(CLIENT.get_or_init(|| client));
        Ok(())
    }

    fn start(mut config: BrokerConfig) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // Unlike the program's path, this outlasts an upgrade.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("reprise").arg(broker::ARGUMENT);
        // In a group of its own it outlives the killing of ours. But a program that it runs must
        // share our terminal.
        if config.grants.programs.is_empty() {
            command.process_group(0);
        }
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.spawn().map_err(|error| {
            io::Error::other(format!(
                "cannot start the helper process that creates files: {error}"
            ))
        })?;

        let temporary = reprise_base::fs::access::private_temp_dir().ok();
        config
            .folders
            .extend(temporary.iter().map(|folder| folder.path().into()));
        wire::send(&ours, &config, &[])?;
        Ok(Self {
            socket: ours.into(),
            grants: config.grants,
            temporary: temporary.map(tempfile::TempDir::keep),
        })
    }

    pub fn temporary_folder(&self) -> Option<&Path> {
        self.temporary.as_deref()
    }

    pub fn run(&self, words: &[OsString], streams: [BorrowedFd; 3]) -> io::Result<ExitStatus> {
        let mut status = [0; 4];
        self.ask_for_file(&Request::Run(words.into()), &streams)?
            .read_exact(&mut status)?;
        Ok(ExitStatus::from_raw(i32::from_le_bytes(status)))
    }

    /// Returns once the broker has ended.
    pub fn finish(&self) {
        let mut socket = lock(&self.socket);
        let _ = socket
            .shutdown(Shutdown::Write)
            .and_then(|()| io::copy(&mut *socket, &mut io::sink()));
    }

    fn ask(
        &self,
        request: &Request,
        descriptors: &[BorrowedFd],
    ) -> io::Result<(Vec<Found>, Option<File>)> {
        let socket = lock(&self.socket);
        let exchange =
            wire::send(&socket, request, descriptors).and_then(|()| wire::receive(&socket));
        let (answer, mut files): (Answer, _) = exchange.map_err(|_| {
            io::Error::other("the helper process that creates files has been killed")
        })?;
        let found = answer.map_err(|(number, text)| {
            number.map_or(io::Error::other(text), io::Error::from_raw_os_error)
        })?;
        Ok((found, files.pop()))
    }

    fn ask_for_file(&self, request: &Request, descriptors: &[BorrowedFd]) -> io::Result<File> {
        // A descriptor is dropped on its way to a process that has too many.
        self.ask(request, descriptors)?.1.ok_or(io::Error::new(
            ErrorKind::QuotaExceeded,
            "too many files are open",
        ))
    }

    fn ask_or_do(
        &self,
        request: Request,
        files: &[BorrowedFd],
        direct: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        if self.grants.allow(&request) {
            self.ask(&request, files).map(drop)
        } else {
            direct()
        }
    }

    fn ask_or_open(
        &self,
        request: Request,
        direct: impl FnOnce() -> io::Result<File>,
    ) -> io::Result<File> {
        if self.grants.allow(&request) {
            self.ask_for_file(&request, &[])
        } else {
            direct()
        }
    }
}

impl Folders for Client {
    fn create(&self, path: &Path, existing: Existing) -> io::Result<File> {
        self.ask_or_open(Request::Create(path.into(), existing), || {
            Direct.create(path, existing)
        })
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.ask_or_do(Request::CreateFolder(path.into()), &[], || {
            Direct.create_folder(path)
        })
    }

    fn stage(&self, folder: &Path) -> io::Result<File> {
        self.ask_or_open(Request::Stage(folder.into()), || Direct.stage(folder))
    }

    fn publish(
        &self,
        staged: &File,
        path: &Path,
        existing: Existing,
        durability: Durability,
    ) -> io::Result<()> {
        let request = Request::Publish(path.into(), existing, durability);
        self.ask_or_do(request, &[staged.as_fd()], || {
            Direct.publish(staged, path, existing, durability)
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.ask_or_do(Request::Remove(path.into()), &[], || Direct.remove(path))
    }

    fn walk(&self, root: &Path) -> Vec<Found> {
        let request = Request::Walk(root.into());
        if !self.grants.allow(&request) {
            return Direct.walk(root);
        }
        self.ask(&request, &[])
            .map_or_else(|_| vec![Found::Unreadable(root.into())], |(found, _)| found)
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        self.ask_or_open(Request::Open(path.into()), || Direct.open(path))
    }
}
