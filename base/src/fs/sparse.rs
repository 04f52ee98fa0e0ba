//! Finding the holes of a file.

use std::fs::File;
use std::io::Result;
use std::ops::Range;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

/// The bytes that are not in holes, in order. This moves the file's position.
pub fn data_ranges(file: &File) -> Result<Vec<Range<u64>>> {
    let mut ranges = Vec::new();
    let mut end = 0;
    loop {
        let start = match seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return Ok(ranges),
            start => start?,
        };
        end = seek(file, SeekFrom::Hole(start))?;
        ranges.push(start..end);
    }
}
