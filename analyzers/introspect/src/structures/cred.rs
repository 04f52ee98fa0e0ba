//! `struct cred`: who a task acts as.

use crate::Result;

/// The IDs are those of the first user namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credentials {
    /// The real, effective and saved one.
    pub uids: [u32; 3],
    pub gids: [u32; 3],
    /// The effective set, with a bit for each.
    pub capabilities: u64,
}

structure! {
    pub(crate) struct Cred = "cred" {
        uid: u32 = "uid",
        euid: u32 = "euid",
        suid: u32 = "suid",
        gid: u32 = "gid",
        egid: u32 = "egid",
        sgid: u32 = "sgid",
        capabilities: u64 = "cap_effective",
    }
}

impl Cred<'_> {
    pub fn describe(self) -> Result<Credentials> {
        Ok(Credentials {
            uids: [self.uid()?, self.euid()?, self.suid()?],
            gids: [self.gid()?, self.egid()?, self.sgid()?],
            capabilities: self.capabilities()?,
        })
    }
}
