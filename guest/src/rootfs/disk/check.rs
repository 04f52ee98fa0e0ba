//! A first look inside a finished image.

use std::error::Error;
use std::fs::File;
use std::os::unix::fs::FileExt;

use ext4_view::{Ext4, Ext4Error, Ext4Read};

use crate::rootfs::Problem;

/// A hostile image could lead the search on for ever.
const MAX_READ: usize = 64 << 20;

/// Catches what would fail obscurely in the guest: a file system that is broken from the top, or
/// one whose shell is for another CPU. What `ext4_view` does not understand is left to the kernel.
pub fn check(image: File) -> Result<(), Problem> {
    let mut elf = [0; 20];
    let read = Ext4::load(Box::new(Disk {
        image,
        budget: MAX_READ,
    }))
    .and_then(|disk| disk.open("/bin/sh")?.read_bytes(&mut elf));
    if let Err(Ext4Error::Corrupt(why)) = read {
        return Err(Problem::Corrupt(why.to_string()));
    }
    let cpu = match elf {
        [0x7f, b'E', b'L', b'F', .., 3 | 62, 0] => return Ok(()),
        [0x7f, b'E', b'L', b'F', .., 40 | 183, 0] => "ARM",
        [0x7f, b'E', b'L', b'F', .., 243, 0] => "RISC-V",
        [0x7f, b'E', b'L', b'F', ..] => "another CPU",
        _ => return Ok(()),
    };
    Err(Problem::Foreign(format!("{cpu}, to judge by its /bin/sh")))
}

struct Disk {
    image: File,
    budget: usize,
}

impl Ext4Read for Disk {
    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        self.budget = self
            .budget
            .checked_sub(buffer.len())
            .ok_or("too much was read")?;
        let stored = self.image.read_at(buffer, offset)?;
        buffer[stored..].fill(0);
        Ok(())
    }
}
