//! Opening a database only to read it. What must be brought up to date is changed in a private
//! copy.

use std::fs::File;
use std::io;
use std::path::Path;

use rusqlite::Connection;

use super::files::Change;
use super::{Database, Fault, VERSION, version};
use crate::{EventError, Result};

impl Database {
    /// Sees it as it is now, whatever is written meanwhile, and without the files that are gone. It
    /// is not changed.
    pub fn read(path: &Path) -> Result<Self> {
        path.metadata().map_err(|cause| EventError::Database {
            path: path.into(),
            cause: cause.into(),
        })?;
        let mut database = Self::connect(path)?;
        let version = match database.with(version) {
            // SQLite cannot make the index of its log in a folder that is read-only. So nobody is
            // writing it, either.
            Err(EventError::Database {
                cause: Fault::ReadOnly(_),
                ..
            }) => {
                database = database.copy_files()?;
                database.with(version)?
            }
            version => version?,
        };
        database.with(|_| version.ok_or(Fault::Foreign))?;
        if version != Some(VERSION) {
            database = database.copy()?;
            database.upgrade()?;
        }
        match database.changes()? {
            (changes, _) if changes.is_empty() => {}
            (_, false) => {
                let remark = "none of the database's trace directories is on this machine, so \
                     each trace keeps its last verdict";
                database.remarks.push(remark.into());
            }
            (changes, true) => {
                database = database.copy()?;
                database.apply(&changes)?;
                let gone = changes
                    .iter()
                    .filter(|(_, change)| matches!(change, Change::Gone))
                    .count();
                let remark = format!(
                    "files that have been deleted or moved since they were vetted \
                     are left out: {gone}"
                );
                database.remarks.extend((gone > 0).then_some(remark));
            }
        }
        let outdated = database.count_outdated()?;
        let remark = format!(
            "traces that another version of Reprise vetted: {outdated}; run `reprise analyze` to \
             vet them again"
        );
        database.remarks.extend((outdated > 0).then_some(remark));
        database
            .with(|connection| Ok(connection.execute_batch("PRAGMA query_only = ON; BEGIN")?))?;
        Ok(database)
    }

    /// A private copy that may be changed, unless it is one already.
    fn copy(self) -> Result<Self> {
        if self.copy_folder.is_some() {
            return Ok(self);
        }
        self.copy_with(|connection, copy| {
            connection.execute(
                "VACUUM INTO CAST(? AS TEXT)",
                [copy.as_os_str().as_encoded_bytes()],
            )?;
            Ok(())
        })
    }

    /// The same, for one that SQLite cannot open where it is.
    fn copy_files(self) -> Result<Self> {
        let [own, log, _] = self.files();
        self.copy_with(|_, copy| {
            io::copy(&mut File::open(own)?, &mut File::create(copy)?)?;
            if log.exists() {
                io::copy(
                    &mut File::open(log)?,
                    &mut File::create(copy.with_file_name("copy-wal"))?,
                )?;
            }
            Ok(())
        })
    }

    fn copy_with(self, make: impl FnOnce(&Connection, &Path) -> Result<(), Fault>) -> Result<Self> {
        let folder =
            self.with(|_| reprise_base::fs::access::private_temp_dir().map_err(Fault::Copy))?;
        let copy = folder.path().join("copy");
        self.with(|connection| make(connection, &copy))?;
        Ok(Self {
            connection: Self::connect(&copy)?.connection,
            copy_folder: Some(folder),
            ..self
        })
    }
}
