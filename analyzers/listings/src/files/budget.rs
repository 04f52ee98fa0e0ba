//! The bounds on the time and the space that a guest can have us spend.

use reprise_pass::{Limit, limit};

use crate::files::Result;

limit!(
    static FILES = "recovered-files",
    100_000,
    "files in one trace",
    "`export files` leaves out the rest",
);
limit!(
    static FILE_BYTES = "recovered-bytes",
    4 << 30,
    "bytes of files in one trace",
    "`export files` leaves out further files",
);
limit!(
    static OVERWRITTEN = "overwritten-versions",
    100_000,
    "overwritten versions in one trace",
    "`export files` only counts the rest",
);
limit!(
    static OVERWRITTEN_BYTES = "overwritten-bytes",
    4 << 30,
    "bytes of overwritten versions in one trace",
    "`export files` only counts further versions",
);
limit!(
    static VERSIONS = "file-versions",
    10_000,
    "overwritten versions of one file",
    "`export files` only counts the rest",
);
limit!(
    static VERSION_BYTES = "file-version-bytes",
    1 << 30,
    "bytes of one file's overwritten versions",
    "`export files` only counts further versions",
);
limit!(
    static CODE = "code-pieces",
    10_000,
    "pieces of code in one trace",
    "`export files` leaves out the rest",
);
limit!(
    static CODE_BYTES = "code-bytes",
    1 << 30,
    "bytes of code in one trace",
    "`export files` leaves out further pieces",
);

/// Lets so many pieces be read from the guest, until they come to so many bytes.
pub struct Budget {
    piece_limit: &'static Limit,
    byte_limit: &'static Limit,
    pieces: u64,
    bytes: u64,
}

impl Budget {
    pub fn files() -> Self {
        Self::new(&FILES, &FILE_BYTES)
    }

    pub fn overwritten() -> Self {
        Self::new(&OVERWRITTEN, &OVERWRITTEN_BYTES)
    }

    pub fn versions_of_one_file() -> Self {
        Self::new(&VERSIONS, &VERSION_BYTES)
    }

    pub fn code() -> Self {
        Self::new(&CODE, &CODE_BYTES)
    }

    fn new(piece_limit: &'static Limit, byte_limit: &'static Limit) -> Self {
        Self {
            piece_limit,
            byte_limit,
            pieces: 0,
            bytes: 0,
        }
    }

    /// Whether another piece may be read.
    pub fn check(&self) -> Result<()> {
        self.piece_limit.check(self.pieces + 1)?;
        Ok(self.byte_limit.check(self.bytes + 1)?)
    }

    pub fn spend(&mut self, bytes: u64) {
        self.pieces += 1;
        self.bytes += bytes;
    }
}
