//! Messages between a process and its broker: some open files, a length, and that many bytes of
//! postcard.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use reprise_base::fs::{Found, descriptors};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Enough for the names of a million outputs.
const MAX_MESSAGE: u32 = 256 << 20;

/// What a walk has found. A failure is the system's number for it, if it has one, and its text.
pub type Answer = Result<Vec<Found>, (Option<i32>, String)>;

pub fn send(
    mut socket: &UnixStream,
    message: &impl Serialize,
    files: &[BorrowedFd],
) -> io::Result<()> {
    let bytes = postcard::to_allocvec(message).map_err(io::Error::other)?;
    descriptors::send(socket, files)?;
    socket.write_all(&[&(bytes.len() as u32).to_le_bytes(), &bytes[..]].concat())
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<File>)> {
    let files = descriptors::receive(socket)?;
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut bytes = Vec::new();
    socket
        .take(u32::from_le_bytes(length).min(MAX_MESSAGE).into())
        .read_to_end(&mut bytes)?;
    Ok((
        postcard::from_bytes(&bytes).map_err(io::Error::other)?,
        files,
    ))
}
