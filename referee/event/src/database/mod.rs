//! An event's results, in SQLite. Each trace's are written in one transaction, so a killed run
//! leaves none in part.

mod asked;
mod files;
mod incident_table;
mod incidents;
mod reading;
mod results;
mod rounds;
mod sessions;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use asked::{EarlierResult, StoredTask};
pub(crate) use files::{TraceRow, path_of};
pub use incident_table::IncidentTable;
pub use incidents::Incident;
pub(crate) use results::{FINDING, finding};
pub use rounds::Rounds;
use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior};
pub use sessions::Session;
use tempfile::TempDir;

use crate::{EventError, Result};

const VERSION: u32 = 3;
const SCHEMA: &str = include_str!("schema.sql");
const VIEWS: &str = include_str!("views.sql");
/// "RPRS".
const APPLICATION: u32 = 0x5250_5253;
/// How long another program may keep the database locked.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// More than vetting a trace uses, so that none is prepared twice.
const STATEMENTS_CACHED: usize = 32;
/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// A trace's number in one database.
pub(crate) type Row = i64;

/// Why a database cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(
        "another program has kept it locked for {} seconds; stop that program and try again",
        BUSY_TIMEOUT.as_secs()
    )]
    Locked,
    #[error(
        "its schema is of version {0}, and this program knows up to {VERSION}; upgrade Reprise"
    )]
    Newer(u32),
    #[error("it is not a database from `reprise analyze --db`")]
    Foreign,
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("cannot copy it to the temporary directory (set by TMPDIR): {0}")]
    Copy(io::Error),
    #[error("{0}")]
    ReadOnly(rusqlite::Error),
    #[error("{0}")]
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Locked,
            Some(ErrorCode::NotADatabase) => Self::Foreign,
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => Self::ReadOnly(error),
            _ => Self::Sqlite(error),
        }
    }
}

/// An open results database. docs/reference/formats/database.md describes its tables.
pub struct Database {
    connection: Connection,
    path: PathBuf,
    /// Where the file that the user named is, behind any links.
    real_path: PathBuf,
    /// For one that is read through a copy. It comes after the connection, and so is removed after
    /// that is closed.
    copy_folder: Option<TempDir>,
    /// What its reader should be told of the traces that it counts.
    pub remarks: Vec<String>,
}

impl Database {
    /// Makes it if there is none.
    pub fn open(path: &Path) -> Result<Self> {
        // SQLite would make it readable by all. It gives its other files the mode of this one.
        match reprise_base::fs::access::create_new(&resolve_links(path)) {
            Err(cause) if !path.exists() => {
                return Err(EventError::Database {
                    path: path.into(),
                    cause: cause.into(),
                });
            }
            _ => {}
        }
        let database = Self::connect(path)?;
        database.upgrade()?;
        // Readers then hold up no writer. A power cut can lose the last results, which a rerun
        // makes again.
        let settings =
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON";
        database.with(|connection| Ok(connection.execute_batch(settings)?))?;
        // A confined process can make no more files, so it needs no temporary ones, and a read
        // makes the log's now.
        database.with(|connection| Ok(connection.execute_batch("PRAGMA temp_store = MEMORY")?))?;
        database.with(version)?;
        Ok(database)
    }

    /// The database, its write-ahead log and that log's index.
    pub fn files(&self) -> [PathBuf; 3] {
        // SQLite keeps the others beside the file that a link leads to.
        ["", "-wal", "-shm"]
            .map(|suffix| OsString::from_iter([self.real_path.as_os_str(), suffix.as_ref()]).into())
    }

    /// Clears away the log's files, which the last connection that may write does as it closes.
    pub fn tidy(path: &Path) -> Result<()> {
        Self::connect(path)?.with(version).map(drop)
    }

    fn connect(path: &Path) -> Result<Self> {
        // SQLite gives some relative names, such as `:memory:`, meanings of its own.
        let connection = Connection::open_with_flags(
            Path::new(".").join(path),
            OpenFlags::SQLITE_OPEN_READ_WRITE,
        );
        let database = connection.and_then(|connection| {
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.set_prepared_statement_cache_capacity(STATEMENTS_CACHED);
            let real_path = path.canonicalize().unwrap_or(path.into());
            Ok(Self {
                connection,
                path: path.into(),
                real_path,
                copy_folder: None,
                remarks: Vec::new(),
            })
        });
        database.map_err(|cause| EventError::Database {
            path: path.into(),
            cause: cause.into(),
        })
    }

    /// Makes its tables if it is empty, or brings them to this version.
    fn upgrade(&self) -> Result<()> {
        self.with(|connection| Ok(connection.execute_batch("PRAGMA foreign_keys = OFF")?))?;
        self.in_transaction(|database| {
            database.with(|connection| {
                match version(connection)? {
                    Some(VERSION) => return Ok(()),
                    Some(1) => connection.execute_batch(
                        &include_str!("upgrade.sql").replace("-- @schema@", SCHEMA),
                    )?,
                    Some(_) => {}
                    None => connection.execute_batch(SCHEMA)?,
                }
                connection.execute_batch(VIEWS)?;
                connection.execute_batch(incidents::SCHEMA)?;
                connection.pragma_update(None, "application_id", APPLICATION)?;
                Ok(connection.pragma_update(None, "user_version", VERSION)?)
            })
        })
    }

    /// Runs queries, and adds the database's path to any error.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T> {
        work(&self.connection).map_err(|cause| EventError::Database {
            path: self.path.clone(),
            cause,
        })
    }

    /// All of `work` is kept, or none.
    pub(crate) fn in_transaction<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let transaction =
            Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate);
        let transaction = self.with(|_| Ok(transaction?))?;
        let result = work(self)?;
        self.with(|_| Ok(transaction.commit().map(|()| result)?))
    }
}

/// Unlike `canonicalize`, this works for a link to a file that is yet to be made.
fn resolve_links(path: &Path) -> PathBuf {
    let follow =
        |link: &PathBuf| Some(reprise_base::fs::folder_of(link).join(link.read_link().ok()?));
    std::iter::successors(Some(path.into()), follow)
        .take(MAX_LINKS)
        .last()
        .unwrap_or_default()
}

/// The version of its schema, or `None` if it is empty.
fn version(connection: &Connection) -> Result<Option<u32>, Fault> {
    let marks = "
        SELECT *, (SELECT count(*) FROM sqlite_schema)
        FROM pragma_application_id, pragma_user_version";
    match connection.query_row(marks, [], |row| <(i64, u32, u32)>::try_from(row))? {
        (application, version, tables)
            if version > VERSION && (tables == 0 || application == i64::from(APPLICATION)) =>
        {
            Err(Fault::Newer(version))
        }
        (application, version @ 1.., _) if application == i64::from(APPLICATION) => {
            Ok(Some(version))
        }
        (0, 0, 0) => Ok(None),
        _ => Err(Fault::Foreign),
    }
}
