//! A server that swallows everything. If that is an HTTP request, it says that all went well.

use std::io::{self, ErrorKind, Read, Write};

use httparse::{EMPTY_HEADER, Request, Status};

use super::peer::Peer;

const ANSWER: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
const LONGEST_HEAD: usize = 16 << 10;
const MOST_HEADERS: usize = 128;

pub enum Sinkhole {
    /// What has come so far could begin a request.
    Head(Vec<u8>),
    /// So many bytes of the body are to come. An early answer could keep them out of the capture.
    Body(usize),
    /// This is left to say, and then it hangs up.
    Answering(&'static [u8]),
    Silent,
}

impl Sinkhole {
    pub fn new() -> Self {
        Self::Head(Vec::new())
    }

    /// What follows from `start`, unless it is too soon to tell.
    fn after(start: &[u8]) -> Option<Self> {
        let mut headers = [EMPTY_HEADER; MOST_HEADERS];
        let mut request = Request::new(&mut headers);
        match request.parse(start) {
            Ok(Status::Complete(head)) => {
                let length = request
                    .headers
                    .iter()
                    .find(|it| it.name.eq_ignore_ascii_case("content-length"));
                let length =
                    length.and_then(|header| str::from_utf8(header.value).ok()?.parse().ok());
                Some(Self::Body(
                    length.unwrap_or(0usize).saturating_sub(start.len() - head),
                ))
            }
            Ok(Status::Partial) if start.len() < LONGEST_HEAD => None,
            _ => Some(Self::Silent),
        }
    }
}

impl Write for Sinkhole {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Head(start) => {
                start.extend(bytes);
                if let Some(next) = Self::after(start) {
                    *self = next;
                }
            }
            Self::Body(left) => *left = left.saturating_sub(bytes.len()),
            Self::Answering(_) | Self::Silent => {}
        }
        if let Self::Body(0) = self {
            *self = Self::Answering(ANSWER);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Sinkhole {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Answering(left) => left.read(buffer),
            _ => Err(ErrorKind::WouldBlock.into()),
        }
    }
}

impl Peer for Sinkhole {
    fn is_connected(&self) -> io::Result<bool> {
        Ok(true)
    }

    fn end(&mut self) -> io::Result<()> {
        if !matches!(self, Self::Answering(_)) {
            *self = Self::Answering(&[]);
        }
        Ok(())
    }
}
