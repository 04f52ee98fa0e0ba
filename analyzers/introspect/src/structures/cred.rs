//! `struct cred`: who a task acts as.

use std::ops::Range;

use reprise_pc::VirtAddr;

use super::FieldAddress;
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
    pub struct Cred = "cred" {
        uid: u32 = "uid",
        euid: u32 = "euid",
        suid: u32 = "suid",
        gid: u32 = "gid",
        egid: u32 = "egid",
        sgid: u32 = "sgid",
        capabilities: u64 = "cap_effective",
        first_id: FieldAddress = "uid",
        last_capabilities: FieldAddress = "cap_ambient",
        first_pointer: FieldAddress = "security" | "user",
        last_pointer: FieldAddress = "group_info",
    }
}

impl Cred<'_> {
    /// The bytes that never change while a task has them: IDs and capabilities, and then the
    /// pointers to its security label, user namespace and groups.
    pub fn fixed_parts(self) -> Result<[Range<VirtAddr>; 2]> {
        Ok([
            self.first_id()?.0..self.last_capabilities()?.0 + 8,
            self.first_pointer()?.0..self.last_pointer()?.0 + 8,
        ])
    }

    pub fn describe(self) -> Result<Credentials> {
        Ok(Credentials {
            uids: [self.uid()?, self.euid()?, self.suid()?],
            gids: [self.gid()?, self.egid()?, self.sgid()?],
            capabilities: self.capabilities()?,
        })
    }
}
