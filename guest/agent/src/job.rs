//! What the host tells the agent, and where it leaves things for it. The host compiles this file too.
//!
//! A trace keeps its job together with the snapshot that holds its agent, so this can change freely.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

pub const BUSYBOX: &str = "/reprise/busybox";
/// The names of busybox's applets, one to a line.
pub const APPLETS: &str = "/reprise/applets";
/// The folders that are links into /usr, unless the user's initrd has them.
pub const MERGED: [&str; 5] = ["bin", "sbin", "lib", "lib32", "lib64"];

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A path, argument or variable, in no particular encoding.
pub type Bytes = Vec<u8>;

/// Encoded with postcard.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// Never empty.
    pub command: Vec<Bytes>,
    /// What to execute, if that is not the command's first word.
    pub program: Option<Bytes>,
    pub env: Vec<(Bytes, Bytes)>,
    pub user: Option<String>,
    pub workdir: Bytes,
    pub terminal: Option<Terminal>,
    /// How many archives to unpack, from the first.
    pub archives: u32,
    pub fallback: Option<Fallback>,
}

/// Replaces those fields of the job when the command is not on the guest's PATH. The host cannot
/// tell, as it does not look inside the user's initrd.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fallback {
    pub program: Bytes,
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
    pub fn variable(&self, name: &str) -> Option<&[u8]> {
        self.env.iter().rfind(|(key, _)| key == name.as_bytes()).map(|(_, value)| &**value)
    }

    pub fn search_path(&self) -> &[u8] {
        self.variable("PATH").unwrap_or(PATH.as_bytes())
    }
}
