//! What the host tells the agent, and where it leaves things for it. The host compiles this file too.
//!
//! A trace keeps its job together with the snapshot that holds its agent, so this can change freely.

use std::ffi::{OsStr, OsString};

use serde::{Deserialize, Serialize};

pub const BUSYBOX: &str = "/reprise/busybox";
/// The names of busybox's applets, one to a line.
pub const APPLETS: &str = "/reprise/applets";
/// The folders that are links into /usr, unless the user's initrd has them.
pub const MERGED: [&str; 5] = ["bin", "sbin", "lib", "lib32", "lib64"];

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Encoded with postcard.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// Never empty.
    pub command: Vec<OsString>,
    /// What to execute, if that is not the command's first word.
    pub program: Option<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub user: Option<String>,
    pub workdir: OsString,
    pub terminal: Option<Terminal>,
    /// How many archives to unpack, from the first.
    pub archives: u32,
    pub fallback: Option<Fallback>,
}

/// Replaces those fields of the job when the command is not on the guest's PATH. The host cannot
/// tell, as it does not look inside the user's initrd.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fallback {
    pub program: OsString,
    pub archives: u32,
}

/// The terminal that is the command's standard input and output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terminal {
    pub rows: u16,
    pub columns: u16,
    /// Whether it is standard error too.
    pub stderr: bool,
}

impl Description {
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.env.iter().rfind(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    pub fn search_path(&self) -> &OsStr {
        self.variable("PATH").unwrap_or(PATH.as_ref())
    }
}
