//! The jobs on files that take more than one system call, or always the same flags.

use alloc::vec::Vec;

use rustix::buffer::spare_capacity;
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{FileType, Mode, OFlags, Stat, mkdir, stat, unlink};
use rustix::io::{self, Errno, retry_on_intr};
use rustix::path::Arg;

use crate::path;

/// The command does not inherit what this opens.
pub fn open(path: impl Arg, flags: OFlags) -> io::Result<OwnedFd> {
    rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::from(0o666))
}

pub fn create_new(path: impl Arg, mode: u32) -> io::Result<OwnedFd> {
    rustix::fs::open(
        path,
        OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
        Mode::from(mode),
    )
}

pub fn read(path: impl Arg) -> io::Result<Vec<u8>> {
    let file = open(path, OFlags::RDONLY)?;
    let mut bytes = Vec::new();
    loop {
        bytes.reserve(4096);
        if io::read(&file, spare_capacity(&mut bytes))? == 0 {
            return Ok(bytes);
        }
    }
}

/// Writes to a file that exists, such as a setting in /proc.
pub fn write(path: impl Arg, bytes: &[u8]) -> io::Result<()> {
    write_all(open(path, OFlags::WRONLY)?, bytes)
}

/// Makes a new file, even where a link leads elsewhere or nowhere.
pub fn replace(path: &str, bytes: &[u8]) -> io::Result<()> {
    let _ = unlink(path);
    write_all(create_new(path, 0o644)?, bytes)
}

pub fn write_all(file: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match retry_on_intr(|| io::write(&file, bytes))? {
            0 => return Err(Errno::IO),
            length => bytes = &bytes[length..],
        }
    }
    Ok(())
}

pub fn kind(file: &Stat) -> FileType {
    FileType::from_raw_mode(file.st_mode)
}

pub fn exists(path: impl Arg) -> bool {
    stat(path).is_ok()
}

pub fn is_dir(path: impl Arg) -> bool {
    stat(path).is_ok_and(|file| kind(&file).is_dir())
}

pub fn create_dir(path: impl Arg) -> io::Result<()> {
    mkdir(path, Mode::from(0o777))
}

pub fn create_dir_all(path: impl AsRef<[u8]>) -> io::Result<()> {
    let path = path.as_ref();
    let mut made = create_dir(path);
    if made == Err(Errno::NOENT) {
        create_dir_all(path::parent(path).ok_or(Errno::NOENT)?)?;
        made = create_dir(path);
    }
    made.or_else(|error| if is_dir(path) { Ok(()) } else { Err(error) })
}
