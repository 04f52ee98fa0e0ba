//! Putting ext4 images into the store. Each way returns the image and the disk's capacity.

mod build;
mod check;
mod finish;
mod xattrs;

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use reprise_schema::ImageId;
use reprise_store::Store;

pub use self::build::build;
use crate::rootfs::{BLOCK, MAX_UNPACKED, Problem, is_zero};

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
                file.write_all_at(block, at)
                    .map_err(|cause| store.unwritable(cause))?;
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
        let padded = file
            .metadata()
            .and_then(|stat| file.set_len(stat.len().next_multiple_of(BLOCK)));
        check::check(
            padded
                .and_then(|()| file.try_clone())
                .map_err(|cause| store.unwritable(cause))?,
        )
    })
}
