//! Reading a connection by length or by delimiter.

use memchr::memmem::Finder;

use super::Failure;
use crate::poll::Connection;

const MAX_READ: usize = 64 << 20;

fn check_length(length: usize) -> Result<(), Failure> {
    if length > MAX_READ {
        return Err(Failure::fatal(format!(
            "recv failed: a read may take {} MiB",
            MAX_READ >> 20
        )));
    }
    Ok(())
}

/// What has been received and not yet read.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    start: usize,
}

impl Inbox {
    fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn read_exact(
        &mut self,
        length: usize,
        connection: &mut dyn Connection,
    ) -> Result<Vec<u8>, Failure> {
        check_length(length)?;
        while self.unread().len() < length {
            self.fill(connection)
                .map_err(|failure| failure.with_note(format!("awaited: {length} bytes")))?;
        }
        Ok(self.take(length))
    }

    pub fn read_through(
        &mut self,
        delimiter: &[u8],
        connection: &mut dyn Connection,
    ) -> Result<Vec<u8>, Failure> {
        let finder = Finder::new(delimiter);
        let mut searched = 0;
        loop {
            if let Some(found) = finder.find(&self.unread()[searched..]) {
                return Ok(self.take(searched + found + delimiter.len()));
            }
            searched = self.unread().len().saturating_sub(delimiter.len());
            self.fill(connection)
                .map_err(|failure| failure.with_bytes("awaited", delimiter))?;
        }
    }

    fn fill(&mut self, connection: &mut dyn Connection) -> Result<(), Failure> {
        check_length(self.unread().len() + 1)?;
        self.bytes.drain(..std::mem::take(&mut self.start));
        let more = connection.receive();
        self.bytes.extend(
            more.map_err(|stop| Failure::stop(stop, "recv").with_bytes("so far", self.unread()))?,
        );
        Ok(())
    }

    fn take(&mut self, length: usize) -> Vec<u8> {
        let taken = self.unread()[..length].to_vec();
        self.start += length;
        taken
    }
}
