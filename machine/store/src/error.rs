use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use reprise_schema::ImageId;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("there is no place for the store, as HOME is not set; set REPRISE_HOME to a directory")]
    NoHome,
    #[error("{0} is {1:?}; give a whole number of MiB with no unit")]
    BadBudget(&'static str, OsString),
    #[error(
        "image {id} is not in the store at {store}; copy it from the images directory of the \
         recording machine's store, or set REPRISE_HOME to a store that has it"
    )]
    Missing { id: ImageId, store: PathBuf },
    #[error(
        "the image {path} is damaged, as its contents no longer match its name; copy it from \
         another \
         store, or record again from the files that it was made of"
    )]
    Damaged { path: PathBuf },
    #[error("image {0:.16} is in use by a recording or a replay that is still running")]
    InUse(ImageId),
    #[error(
        "{path} should hold an image's hash and does not; delete it, and it will be made again"
    )]
    BadName { path: PathBuf },
    #[error(
        "cannot read {path}: {cause}; a store is private to its owner unless it is in a team's \
         directory, so check its permissions, or set REPRISE_HOME to another store"
    )]
    Read { path: PathBuf, cause: io::Error },
    #[error(
        "cannot write to the store at {store}: {cause}; check its permissions and free space, or \
         set REPRISE_HOME to a writable directory"
    )]
    Write { store: PathBuf, cause: io::Error },
    /// What was to supply an image's contents failed, and the store did not.
    #[error(transparent)]
    Contents(io::Error),
}
