//! Packets on a connection: their checksums and acknowledgements, and the interrupts between them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub(super) const PACKET_SIZE: usize = 64 << 10;
const CTRL_C: u8 = 3;

/// A connection that carries the protocol's packets.
pub(super) struct Transport {
    stream: BufReader<File>,
    /// Whether packets are acknowledged. A client can turn that off.
    pub acknowledges: bool,
    /// A Ctrl-C has come. If no move is in progress, it ends the next one, as the protocol asks.
    is_interrupted: bool,
    last_sent: Vec<u8>,
}

fn checksum(body: &[u8]) -> String {
    format!(
        "{:02x}",
        body.iter().fold(0, |sum: u8, &byte| sum.wrapping_add(byte))
    )
}

/// Wraps a body as `$body#checksum`.
pub(super) fn frame(body: &[u8]) -> Vec<u8> {
    [b"$", body, b"#", checksum(body).as_bytes()].concat()
}

/// Copies part of `bytes` into a reply's buffer, and returns how many it copied. They are few
/// enough to fit in a packet even if each must be escaped.
pub(super) fn copy(bytes: &[u8], offset: u64, length: usize, buffer: &mut [u8]) -> usize {
    let rest = bytes.get(offset as usize..).unwrap_or_default();
    let length = length
        .min(rest.len())
        .min(buffer.len())
        .min(PACKET_SIZE / 2);
    buffer[..length].copy_from_slice(&rest[..length]);
    length
}

impl Transport {
    pub fn new(connection: OwnedFd) -> Self {
        let stream = BufReader::new(connection.into());
        Self {
            stream,
            acknowledges: true,
            is_interrupted: false,
            last_sent: Vec::new(),
        }
    }

    /// Returns the next packet's body, or `None` once the client has hung up. It refuses damaged
    /// and oversized packets itself.
    pub fn receive(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut body: Option<Vec<u8>> = None;
        while let Some(byte) = self.byte()? {
            match (byte, &mut body) {
                (b'$', _) => body = Some(Vec::new()),
                (CTRL_C, None) => self.is_interrupted = true,
                (b'-', None) if self.acknowledges => {
                    self.stream.get_mut().write_all(&self.last_sent)?
                }
                (_, None) => {}
                (b'#', Some(whole)) => {
                    let (Some(high), Some(low)) = (self.byte()?, self.byte()?) else {
                        break;
                    };
                    let is_long = whole.len() > PACKET_SIZE;
                    let is_valid = [high, low].eq_ignore_ascii_case(checksum(whole).as_bytes());
                    if self.acknowledges {
                        self.stream.get_mut().write_all(if is_valid || is_long {
                            b"+"
                        } else {
                            b"-"
                        })?;
                    }
                    match (is_long, is_valid) {
                        (true, _) => self.refuse("the packet exceeds the limit of 64 KiB")?,
                        (false, true) => return Ok(body),
                        (false, false) if self.acknowledges => {}
                        (false, false) => self.refuse("the packet's checksum is wrong")?,
                    }
                    body = None;
                }
                (_, Some(part)) if part.len() <= PACKET_SIZE => part.push(byte),
                (_, Some(_)) => {}
            }
        }
        Ok(None)
    }

    fn byte(&mut self) -> io::Result<Option<u8>> {
        io::Read::bytes(&mut self.stream).next().transpose()
    }

    /// Sends packets that are framed already.
    pub fn send(&mut self, packets: Vec<u8>) -> io::Result<()> {
        self.last_sent = packets;
        self.stream.get_mut().write_all(&self.last_sent)
    }

    /// Replies with an error that has a message.
    pub fn refuse(&mut self, why: &str) -> io::Result<()> {
        self.send(frame(format!("E.{why}").as_bytes()))
    }

    /// Has a client print something while it waits for a stop.
    pub fn print(&mut self, text: &str) -> io::Result<()> {
        self.send(frame(format!("O{}", hex::encode(text)).as_bytes()))
    }

    /// Whether the client has sent Ctrl-C since the last call, or has gone. It does not block.
    pub fn take_interrupt(&mut self) -> bool {
        while !self.is_interrupted && self.has_input() {
            match self
                .stream
                .fill_buf()
                .map(|waiting| waiting.first().copied())
            {
                // Leave the packet for `receive`.
                Ok(Some(b'$')) => break,
                Ok(Some(byte)) => {
                    self.is_interrupted = byte == CTRL_C;
                    self.stream.consume(1);
                }
                Ok(None) | Err(_) => return true,
            }
        }
        std::mem::take(&mut self.is_interrupted)
    }

    fn has_input(&self) -> bool {
        let mut connection = [PollFd::new(self.stream.get_ref(), PollFlags::IN)];
        !self.stream.buffer().is_empty()
            || poll(&mut connection, Some(&Timespec::default())) == Ok(1)
    }
}
