//! What the user asks to have run.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use crate::{Address, GuestError, Protocol, Terminal};

/// A command to run in the guest, with its files, user and environment.
#[derive(Clone, Debug)]
pub struct Request {
    /// Without one the guest runs until the host ends it, or is prepared at once.
    pub command: Vec<OsString>,
    /// Whether an image chose the command, and not the user. It must then not name a file of the
    /// host's.
    pub shipped: bool,
    pub copies: Vec<CopySpec>,
    /// Copies of more bytes than this cannot fit, and are refused before they fill the store.
    pub room: u64,
    /// Set over the guest's own few variables, and over those that it was prepared with. Nothing
    /// else comes from the host's environment.
    pub env: Vec<(OsString, OsString)>,
    /// `USER[:GROUP]`, each a number or a name that the guest knows. The default is root.
    pub user: Option<String>,
    /// Made if the guest lacks it. A relative path starts at the caller's folder.
    pub workdir: PathBuf,
    /// Leave this out when preparing: a terminal hangs up on what its command leaves running.
    pub terminal: Option<Terminal>,
    pub root: Root,
    /// Whether to fail in a guest that cannot drive the network card.
    pub network: bool,
    /// Instead of the guest's address in the user-mode network.
    pub address: Option<Address>,
    /// Whether the agent answers the command's success with `Ready`, and then serves another job.
    pub prepare: bool,
    pub hostname: Option<String>,
    /// Whether the root disk is a container image's. A prepared guest keeps what this sets up.
    pub container: bool,
    /// The protocol of the agent that is to do the job.
    pub agent: Protocol,
}

/// The files that the command finds in the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// Busybox, and the user's initrd if there is one.
    Builtin,
    /// The ext4 file system on the machine's disk.
    Disk,
    /// Whatever an earlier job left, on a disk or not.
    Prepared,
}

impl Request {
    /// Runs `command` as root, with pipes for its streams, in a folder with the caller's path.
    pub fn new(command: Vec<OsString>) -> Self {
        let workdir = std::env::current_dir().unwrap_or_else(|_| "/".into());
        Self {
            command,
            shipped: false,
            copies: Vec::new(),
            room: 64 << 30,
            env: Vec::new(),
            user: None,
            workdir,
            terminal: None,
            root: Root::Builtin,
            network: false,
            address: None,
            prepare: false,
            hostname: None,
            container: false,
            agent: Protocol::CURRENT,
        }
    }

    /// Refuses what the agent would pass over in silence, or could not read.
    pub(super) fn check_agent(&self) -> Result<(), GuestError> {
        if self.agent > Protocol::CURRENT {
            return Err(GuestError::NewerAgent(self.agent));
        }
        let options = [("--hostname", self.hostname.is_some(), Protocol::HOSTNAME)];
        match options
            .into_iter()
            .find(|&(_, is_given, since)| is_given && self.agent < since)
        {
            Some((option, ..)) => Err(GuestError::OlderAgent(option)),
            None => Ok(()),
        }
    }
}

/// A file or folder to copy, written `HOST[:GUEST]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopySpec {
    pub(super) host: PathBuf,
    /// Absolute and free of `..`. The default is the host's path.
    pub(super) guest: Option<PathBuf>,
}

impl CopySpec {
    pub fn host(&self) -> &Path {
        &self.host
    }
}

impl FromStr for CopySpec {
    type Err = GuestError;

    /// Splits at the last colon, so HOST may hold one if GUEST is given.
    fn from_str(text: &str) -> Result<Self, GuestError> {
        let (host, guest) = text
            .rsplit_once(':')
            .map_or((text, None), |(host, guest)| (host, Some(guest.into())));
        let is_bad = |path: &PathBuf| {
            path.is_relative() || path.components().any(|part| part == Component::ParentDir)
        };
        match guest {
            _ if host.is_empty() => Err(GuestError::NoHostPath(text.into())),
            Some(path) if is_bad(&path) => Err(GuestError::BadGuestPath(path)),
            _ => Ok(Self {
                host: host.into(),
                guest,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_may_name_its_place() {
        let spec = |host: &str, guest: Option<&str>| CopySpec {
            host: host.into(),
            guest: guest.map(Into::into),
        };
        assert_eq!("../a".parse::<CopySpec>().unwrap(), spec("../a", None));
        assert_eq!(
            "a:b:/c".parse::<CopySpec>().unwrap(),
            spec("a:b", Some("/c"))
        );
        for text in ["a:b", "a:", "a:/b/../c"] {
            assert!(
                matches!(text.parse::<CopySpec>(), Err(GuestError::BadGuestPath(_))),
                "{text}"
            );
        }
        assert!(matches!(
            ":/b".parse::<CopySpec>(),
            Err(GuestError::NoHostPath(_))
        ));
    }
}
