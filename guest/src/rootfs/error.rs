//! Why a root disk cannot be made.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use reprise_store::StoreError;

use crate::rootfs::MAX_UNPACKED;

/// A [`Problem`], and the path of the input that has it.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {path} as a root disk: {problem}")]
pub struct RootfsError {
    pub path: PathBuf,
    pub problem: Problem,
}

/// What is wrong with an input.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Read(io::Error),
    #[error("{part}: {problem}")]
    In { part: String, problem: Box<Problem> },

    #[error("it is not an ext4 image, a tar archive or a container image")]
    Unknown,
    #[error("it is {what}; {advice}")]
    Unsupported {
        what: &'static str,
        advice: &'static str,
    },
    #[error("it is for {0}, and the guest is linux/amd64; pull or build it for that platform")]
    Foreign(String),
    #[error("it holds several images ({0}); save only the one to run")]
    Several(String),
    #[error("it holds no files")]
    Empty,

    #[error("it is cut off; copy or save it again")]
    CutOff,
    #[error("it is damaged ({0}); copy or save it again")]
    Damaged(String),
    #[error("its file system is damaged ({0}); try `e2fsck -f` on a copy")]
    Corrupt(String),
    #[error("it is missing; save the image again, with all its layers")]
    Missing,
    #[error("it points outside the image")]
    Outside,
    /// What a tar can say and a file system cannot hold.
    #[error("{0}")]
    Impossible(String),

    #[error("the image unpacks to more than {} GiB, which is the limit", MAX_UNPACKED >> 30)]
    TooLarge,
    #[error(
        "the image has too many entries; the limit is about 1,000,000 files or 100,000 directories"
    )]
    TooMany,
}

impl Problem {
    /// Says which layer or entry has the problem, unless the store has it.
    pub(crate) fn within(self, part: &str) -> Self {
        match self {
            Self::Store(_) => self,
            _ => Self::In {
                part: format!("{part:.300}"),
                problem: Box::new(self),
            },
        }
    }

    pub(crate) fn damaged(why: impl ToString) -> Self {
        Self::Damaged(why.to_string())
    }

    pub(crate) fn impossible(why: impl ToString) -> Self {
        Self::Impossible(why.to_string())
    }
}

/// For reading the user's file. An error that is not the system's is a decompressor's.
impl From<io::Error> for Problem {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            ErrorKind::UnexpectedEof => Self::CutOff,
            _ if cause.raw_os_error().is_some() => Self::Read(cause),
            _ => Self::damaged(cause),
        }
    }
}

impl From<walkdir::Error> for Problem {
    fn from(error: walkdir::Error) -> Self {
        Self::Read(error.into())
    }
}
