//! Putting ext4 images into the store. Each way returns the image and the disk's capacity.

mod build;
mod finish;
mod xattrs;

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use ext4_view::{Ext4, Ext4Error};
use reprise_schema::ImageId;
use reprise_store::Store;

pub use self::build::build;
use crate::{BLOCK, MAX_UNPACKED, Problem, is_zero};

/// Copies a file system of `size` bytes. Its blocks of zeros become holes, or at its end, nothing.
pub fn copy(store: &Store, mut source: impl Read, size: u64) -> Result<(ImageId, u64), Problem> {
    if size > MAX_UNPACKED {
        return Err(Problem::TooLarge);
    }
    let image = put(store, |file| {
        let mut block = [0; BLOCK as usize];
        for at in (0..size).step_by(block.len()) {
            let block = &mut block[..BLOCK.min(size - at) as usize];
            source.read_exact(block)?;
            if !is_zero(block) {
                file.write_all_at(block, at).map_err(|cause| store.unwritable(cause))?;
            }
        }
        // A decompressor makes its checks at the end.
        Ok(io::copy(&mut source.take(1 << 20), &mut io::sink()).map(drop)?)
    })?;
    Ok((image, size.next_multiple_of(BLOCK)))
}

fn put(store: &Store, fill: impl FnOnce(&File) -> Result<(), Problem>) -> Result<ImageId, Problem> {
    store.put_file(|file| {
        fill(file)?;
        let padded = file.metadata().and_then(|stat| file.set_len(stat.len().next_multiple_of(BLOCK)));
        check(padded.and_then(|()| file.try_clone()).map_err(|cause| store.unwritable(cause))?)
    })
}

/// Catches what would fail obscurely in the guest: a file system that is broken from the top, or
/// one whose shell is for another CPU. What `ext4_view` does not understand is left to the kernel.
fn check(image: File) -> Result<(), Problem> {
    let mut elf = [0; 20];
    let read = Ext4::load(Box::new(image)).and_then(|disk| disk.open("/bin/sh")?.read_bytes(&mut elf));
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
