//! Files that a request had no business opening, and that the service has kept open.
//!
//! A server that caches descriptors, as lighttpd does, opens a secret for the first thief alone. The
//! others show only by their reads.

use std::collections::HashMap;

use reprise_pass::structures::{File, FileId, Structure};
use reprise_pass::{Fault, Guest, Memory, VirtAddr};

use crate::behavior::model::Action;
use crate::behavior::observer::Deed;

/// Every read passes it, and so does every write.
const HOOK: &str = "security_file_permission";
/// With this many, all are forgotten. Nearly all have been closed by then.
const FILES_CACHED: usize = 1 << 16;

#[derive(Default)]
pub struct KeptOpen {
    /// It is not watched until it is needed.
    pub hook: Option<VirtAddr>,
    /// By the address of each `struct file`, which the kernel uses again once that is closed.
    files: HashMap<VirtAddr, FileId>,
}

impl KeptOpen {
    /// Takes a deed that has deviated.
    pub fn add(&mut self, deed: &Deed, guest: &Guest) {
        let is_read = deed.action.0 == "read" && !deed.is_refused;
        if let Some((address, id)) = deed.file.filter(|_| is_read) {
            if self.files.len() == FILES_CACHED {
                self.files.clear();
            }
            self.files.insert(address, id);
            self.hook = guest.linux.and_then(|linux| linux.symbol(HOOK));
        }
    }

    /// A file is being opened, and so whatever had its address has been closed.
    pub fn replace(&mut self, file: File) {
        self.files.remove(&file.address);
    }

    /// The read of such a file that the running thread is about to make at this address.
    pub fn read_at(
        &self,
        address: VirtAddr,
        guest: &Guest,
        memory: &Memory,
    ) -> Result<Option<Deed>, Fault> {
        let file = File::at(memory, VirtAddr(guest.argument(0)));
        match self.files.get(&file.address) {
            Some(&id) if Some(address) == self.hook && id == file.inode()?.id()? => {
                let path = memory.current()?.path_of(file)?;
                Ok(Some(Deed::new(Action("read", path), guest.at)))
            }
            _ => Ok(None),
        }
    }
}
