//! Giving up what running a guest does not need, in case one ever gets out of it.
//!
//! Seccomp takes away [system calls](calls), and Landlock [files]. Landlock cannot allow one new
//! file without allowing all of its folder, so the process's outputs are made by a [broker], which
//! knows their names.

pub mod broker;
mod calls;
mod client;
mod files;
mod grants;
mod wire;

use std::ffi::OsString;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use broker::BrokerConfig;
pub use calls::SocketAccess;
use client::Client;
use files::Rights;
pub use files::landlock_version;
use reprise_base::fs::Existing;
use reprise_event::Database;
use reprise_pass::Folder;
use reprise_schema::{Engine, ImageId, Trace};
use reprise_store::Store;

use crate::cli::print;
use crate::output::Output;
use crate::record::{BootNeeds, NetworkOptions};

/// The variable that switches confinement `off`, for a user's pass that needs more.
const SWITCH: &str = "REPRISE_CONFINE";

pub fn is_wanted() -> bool {
    std::env::var_os(SWITCH).is_none_or(|value| value != "off")
}

fn warn(cause: impl std::fmt::Display) {
    print::note(&format!(
        "this process is not fully confined: {cause}; {SWITCH}=off silences this"
    ));
}

/// Gives up system calls, for all threads and for good. The process can start no program
/// afterwards.
pub fn restrict_calls(sockets: SocketAccess) {
    // Measuring the CPU starts a process, so it must come first. Without the measurement, the JIT
    // would treat this CPU as a foreign one, and be five times as slow.
    reprise_emulator::host::measurement();
    if is_wanted() {
        match calls::restrict(sockets) {
            Ok(()) => tracing::info!(?sockets, "confined its system calls"),
            Err(error) => warn(error),
        }
    } else {
        tracing::info!("not confined, since {SWITCH} is off");
    }
}

/// Runs a program that the sandbox [allows](Sandbox::program), outside it and with these standard
/// streams.
pub fn run(words: &[OsString], streams: [BorrowedFd; 3]) -> io::Result<ExitStatus> {
    match Client::get() {
        Some(client) => client.run(words, streams),
        None => broker::command(words, streams)?.status(),
    }
}

/// Waits until the broker has cleared up, if there is one.
pub fn finish() {
    Client::get().inspect(|client| client.finish());
}

/// The files that a command may still use once it is confined. The store's cache and a temporary
/// folder of its own are always among them.
#[derive(Clone)]
pub struct Sandbox<'a> {
    store: &'a Store,
    rights: Rights,
    /// Traces whose images may be read. Their headers are untrusted, so they are read last.
    traces: Vec<PathBuf>,
    has_any_image: bool,
    config: BrokerConfig,
}

impl<'a> Sandbox<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            rights: Rights::default(),
            traces: Vec::new(),
            has_any_image: false,
            config: BrokerConfig::default(),
        }
    }

    /// Files, and all that is beneath folders.
    pub fn read(&mut self, paths: impl IntoIterator<Item: AsRef<Path>>) -> &mut Self {
        self.rights
            .read
            .extend(paths.into_iter().map(|path| path.as_ref().into()));
        self
    }

    /// The same, for writing too.
    pub fn write(&mut self, paths: impl IntoIterator<Item: AsRef<Path>>) -> &mut Self {
        self.rights
            .write
            .extend(paths.into_iter().map(|path| path.as_ref().into()));
        self
    }

    pub fn images(&mut self, images: impl IntoIterator<Item = ImageId>) -> &mut Self {
        let store = self.store;
        self.read(images.into_iter().map(|id| store.path(id)))
    }

    /// For traces that are not known yet. The store cannot be listed, so it still takes an image's
    /// hash to read it.
    pub fn any_image(&mut self) -> &mut Self {
        self.has_any_image = true;
        self
    }

    /// Traces or folders of them, with their images.
    pub fn traces(&mut self, paths: impl IntoIterator<Item: AsRef<Path>>) -> &mut Self {
        for path in paths {
            let path = path.as_ref();
            if path.is_dir() {
                self.inbox(path);
            } else {
                self.traces.push(path.into());
                self.read([path]);
            }
        }
        self
    }

    /// Whatever trace is at this path or beneath it, now or later. No other file of a folder can be
    /// read.
    pub fn inbox(&mut self, root: &Path) -> &mut Self {
        self.config.grants.inboxes.insert(grants::normalized(root));
        self.any_image()
    }

    /// A file that may be made, and read back.
    pub fn file(&mut self, path: &Path, existing: Existing) -> &mut Self {
        self.config.grants.files.insert(path.into(), existing);
        self
    }

    pub fn output(&mut self, output: &Output) -> &mut Self {
        if output.is_stream() {
            self.write([&output.path])
        } else {
            self.file(&output.path, output.existing())
        }
    }

    /// Each [part](Output::part) of a recording.
    pub fn parts(&mut self, output: &Output) -> &mut Self {
        self.config.grants.parts = Some((output.path.clone().into(), output.existing()));
        self
    }

    /// The folders in which the files of these traces are kept.
    pub fn trace_folders(&mut self, folder: &Folder, traces: &[PathBuf]) -> &mut Self {
        let folders = traces.iter().filter_map(|trace| folder.for_trace(trace));
        let existing = Existing::replace_if(folder.force);
        self.config
            .grants
            .folders
            .extend(folders.map(|folder| (folder.path.into(), existing)));
        self
    }

    /// New images may be stored, and get these names.
    pub fn store_as(&mut self, names: impl IntoIterator<Item: AsRef<str>>) -> &mut Self {
        self.config
            .grants
            .folders
            .insert(self.store.images_folder().into(), Existing::Replace);
        for name in names {
            self.file(&self.store.name_path(name.as_ref()), Existing::Replace);
        }
        self.any_image()
    }

    /// What it takes to run a guest on this engine.
    pub fn engine(&mut self, engine: Engine) -> &mut Self {
        match engine {
            Engine::Kvm => self
                .write([reprise_kvm::host::DEVICE])
                .read([reprise_kvm::host::MODULES]),
            Engine::Emu => self,
        }
    }

    /// What it takes to look up a server's name, and to check its certificate.
    pub fn network_client(&mut self) -> &mut Self {
        let certificates = ["SSL_CERT_FILE", "SSL_CERT_DIR"]
            .into_iter()
            .filter_map(std::env::var_os);
        self.read(files::NETWORK_CLIENT).read(certificates)
    }

    /// What it takes to open this network inside the sandbox.
    pub fn network(&mut self, options: &NetworkOptions) -> &mut Self {
        if !options.allow.is_empty() {
            self.network_client();
        }
        self.write(options.tap.as_ref().map(|_| "/dev/net/tun"))
    }

    /// A database. It must stay open, since its log's files can be allowed only while they exist.
    pub fn database(&mut self, database: &Database) -> &mut Self {
        let [own, ..] = database.files();
        self.config.database = Some(own.into());
        self.write(database.files())
    }

    /// A program that may be [run], with exactly these arguments.
    pub fn program(&mut self, words: Vec<OsString>) -> &mut Self {
        self.config.grants.programs.push(words);
        self
    }

    /// A folder to remove once the process has ended.
    pub fn remove_at_end(&mut self, folder: PathBuf) -> &mut Self {
        self.config.folders.push(folder.into());
        self
    }

    /// Gives up all other files, and system calls. No thread may be running but this one.
    pub fn enter(&mut self, sockets: SocketAccess) {
        let has_broker = self.start_broker();
        if has_broker || self.config.grants.programs.is_empty() {
            restrict_calls(sockets);
        }
        if has_broker {
            self.restrict_files();
        }
    }

    /// Gives up only files. This binds the calling thread and those that it starts from now on, and
    /// no others. A second sandbox can only narrow the first.
    pub fn enter_files(&mut self) {
        if self.start_broker() {
            self.restrict_files();
        }
    }

    /// Gives up files before a boot, which may be of the user's own kernel and initrd. A boot needs
    /// more of the store than a run does, so enter this sandbox again afterwards.
    pub fn enter_for_boot(&self, needs: BootNeeds) {
        self.clone()
            .engine(needs.engine)
            .store_as(needs.snapshot_names)
            .read([self.store.names_folder()])
            .enter_files();
    }

    fn start_broker(&mut self) -> bool {
        is_wanted()
            && Client::start_or_narrow(&self.config)
                .inspect_err(|error| warn(error))
                .is_ok()
    }

    fn restrict_files(&mut self) {
        for path in std::mem::take(&mut self.traces) {
            // Whoever uses it says what is wrong with it.
            self.images(
                Trace::open(&path)
                    .map(|trace| trace.header.images())
                    .unwrap_or_default(),
            );
        }
        if self.has_any_image {
            // A rule needs its folder to exist, and an empty store may be filled later.
            let _ = self.store.create_image_folders();
            let images = self.store.images_folder();
            // A large image may have been moved to another disk, and have left a link.
            let entries = images.read_dir().into_iter().flatten().flatten();
            self.read(
                entries
                    .filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink()))
                    .map(|it| it.path()),
            );
            self.rights.read_unlisted.push(images);
        }
        // A read-only store does without.
        let _ = self.store.create_cache();
        self.rights.write_unlisted.push(self.store.cache_folder());
        self.write(Client::get().and_then(Client::temporary_folder));
        tracing::debug!(rights = ?self.rights, grants = ?self.config.grants, "confining its files");
        match self.rights.enforce() {
            Ok(()) => tracing::info!(landlock = ?landlock_version(), "confined its files"),
            Err(error) => warn(error),
        }
    }
}
