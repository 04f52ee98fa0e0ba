//! A server that swallows everything. If that is an HTTP request, it says that all went well.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::mem;

use httparse::{EMPTY_HEADER, Request, Status, parse_chunk_size, parse_headers};

use super::peer::Peer;

const GO_ON: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
const ANSWER: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
const LONGEST_HEAD: usize = 16 << 10;
const MOST_HEADERS: usize = 128;

/// The server of one connection. It answers only once the whole request has come, since a client
/// that has its answer stops sending, and the rest would be missing from the capture.
#[derive(Default)]
pub struct Sinkhole {
    next: Part,
    /// What has come of that part, if it is one that must be parsed.
    unparsed: Vec<u8>,
    unsaid: VecDeque<u8>,
}

/// What the sinkhole waits for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Part {
    #[default]
    Head,
    /// So many more bytes of a body whose length was given.
    Body(u64),
    ChunkSize,
    /// So many more bytes of a chunk, with its line's end.
    Chunk(u64),
    Trailers,
    /// This is not HTTP, so there will be no answer.
    End,
    /// Nothing. It hangs up once all is said.
    Done,
}

struct NotHttp;

impl Sinkhole {
    /// The length of the whole request of HTTP/1 that `bytes` begin with, if they do.
    pub fn request_length(bytes: &[u8]) -> Option<usize> {
        let mut server = Self::default();
        let mut taken = 0;
        while server.next != Part::Done {
            let (length, next) = server.parse(&bytes[taken..]).ok()??;
            taken += length;
            server.next = next;
        }
        Some(taken)
    }

    /// Returns how many bytes the awaited part takes up and what follows it, or `None` while more
    /// bytes are needed.
    fn parse(&mut self, bytes: &[u8]) -> Result<Option<(usize, Part)>, NotHttp> {
        let mut headers = [EMPTY_HEADER; MOST_HEADERS];
        Ok(match self.next {
            Part::Body(0) => {
                self.unsaid.extend(ANSWER);
                Some((0, Part::Done))
            }
            Part::Chunk(0) => Some((0, Part::ChunkSize)),
            _ if bytes.is_empty() => None,
            Part::Head => {
                let mut request = Request::new(&mut headers);
                let head = complete(request.parse(bytes), bytes)?;
                head.map(|length| (length, self.begin_body(&request)))
            }
            Part::Body(left) => Some(skip(bytes, left, Part::Body)),
            Part::Chunk(left) => Some(skip(bytes, left, Part::Chunk)),
            Part::ChunkSize => match complete(parse_chunk_size(bytes), bytes)? {
                Some((length, 0)) => Some((length, Part::Trailers)),
                Some((length, size)) => Some((length, Part::Chunk(size.saturating_add(2)))),
                None => None,
            },
            Part::Trailers => {
                let trailers = complete(parse_headers(bytes, &mut headers), bytes)?;
                trailers.map(|(length, _)| (length, Part::Body(0)))
            }
            Part::End | Part::Done => Some((bytes.len(), self.next)),
        })
    }

    /// Finds out how the body is framed, and asks for it if the client waits to be asked.
    fn begin_body(&mut self, request: &Request) -> Part {
        let header = |name: &str| {
            let header = request
                .headers
                .iter()
                .rfind(|it| it.name.eq_ignore_ascii_case(name));
            header.map_or(String::new(), |it| {
                String::from_utf8_lossy(it.value).to_ascii_lowercase()
            })
        };
        if header("expect") == "100-continue" {
            self.unsaid.extend(GO_ON);
        }
        if header("transfer-encoding").ends_with("chunked") {
            Part::ChunkSize
        } else {
            Part::Body(header("content-length").parse().unwrap_or(0))
        }
    }
}

/// What a parser made of `bytes`, unless it needs more of them.
fn complete<T, E>(parsed: Result<Status<T>, E>, bytes: &[u8]) -> Result<Option<T>, NotHttp> {
    match parsed {
        Ok(Status::Complete(value)) => Ok(Some(value)),
        Ok(Status::Partial) if bytes.len() < LONGEST_HEAD => Ok(None),
        _ => Err(NotHttp),
    }
}

/// Passes over as many of a part's `left` bytes as have come.
fn skip(bytes: &[u8], left: u64, part: fn(u64) -> Part) -> (usize, Part) {
    let length = left.min(bytes.len() as u64);
    (length as usize, part(left - length))
}

impl Write for Sinkhole {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut unparsed = mem::take(&mut self.unparsed);
        unparsed.extend(bytes);
        let mut rest = &unparsed[..];
        loop {
            match self.parse(rest) {
                Ok(Some((length, next))) => {
                    rest = &rest[length..];
                    self.next = next;
                }
                Ok(None) => break,
                Err(NotHttp) => self.next = Part::End,
            }
        }
        self.unparsed = rest.into();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Sinkhole {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unsaid.is_empty() && self.next != Part::Done {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.unsaid.read(buffer)
    }
}

impl Peer for Sinkhole {
    fn is_connected(&self) -> io::Result<bool> {
        Ok(true)
    }

    fn end(&mut self) -> io::Result<()> {
        self.next = Part::Done;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the sinkhole some bytes, and returns what it then has to say.
    fn tell(sinkhole: &mut Sinkhole, bytes: &[u8]) -> Vec<u8> {
        sinkhole.write_all(bytes).unwrap();
        let mut said = Vec::new();
        let _ = sinkhole.read_to_end(&mut said);
        said
    }

    #[test]
    fn the_answer_waits_for_the_last_byte_however_a_request_is_cut() {
        let chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: gzip, Chunked\r\n\r\n";
        let requests = [
            "GET / HTTP/1.0\r\n\r\n".into(),
            "PUT / HTTP/1.1\r\nContent-Length: 4\r\n\r\nloot".into(),
            format!("{chunked}0\r\n\r\n"),
            format!("{chunked}5;x=y\r\n0\r\n\r\n\r\nA\r\n0123456789\r\n0\r\nSum: 1\r\n\r\n"),
        ];
        for request in requests {
            let (most, last) = request.as_bytes().split_at(request.len() - 1);
            for size in 1..=most.len() {
                let sinkhole = &mut Sinkhole::default();
                for piece in most.chunks(size) {
                    assert_eq!(tell(sinkhole, piece), b"", "{request:?} in {size}s");
                }
                assert_eq!(tell(sinkhole, last), ANSWER, "{request:?} in {size}s");
            }
        }
    }

    #[test]
    fn a_client_that_waits_is_asked_for_its_body() {
        let sinkhole = &mut Sinkhole::default();
        let head = b"PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
        assert_eq!(tell(sinkhole, head), GO_ON);
        assert_eq!(tell(sinkhole, b"loot"), ANSWER);
    }
}
