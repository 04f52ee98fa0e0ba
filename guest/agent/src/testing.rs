//! A host that keeps to the channel's rules, for tests.

use std::collections::VecDeque;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::abi::{DATA_SIZE, Message, REFUSED, Request};
use crate::channel::Channel;

pub struct FakeHost {
    pub archive: Vec<u8>,
    /// Standard input, which is handed over as room allows.
    pub stdin: VecDeque<u8>,
    /// What follows standard input.
    pub messages: VecDeque<Vec<u8>>,
    /// Messages that are held back until the command's first output.
    pub replies: Vec<Vec<u8>>,
    /// Indexed by stream.
    pub output: [Vec<u8>; 3],
    pub calls: usize,
    data: Vec<u8>,
    asleep: bool,
    waker: UnixStream,
    wake_line: OwnedFd,
}

impl FakeHost {
    pub fn new() -> Self {
        let (waker, wake_line) = UnixStream::pair().unwrap();
        wake_line.set_nonblocking(true).unwrap();
        Self {
            archive: Vec::new(),
            stdin: VecDeque::new(),
            messages: VecDeque::new(),
            replies: Vec::new(),
            output: Default::default(),
            calls: 0,
            data: vec![0; DATA_SIZE],
            asleep: false,
            waker,
            wake_line: wake_line.into(),
        }
    }

    fn next_message(&mut self, room: usize) -> Vec<u8> {
        match self.stdin.len() {
            0 => self.messages.pop_front().unwrap_or_default(),
            _ if room == 0 => Vec::new(),
            left => [Message::Stdin as u8]
                .into_iter()
                .chain(self.stdin.drain(..room.min(left)))
                .collect(),
        }
    }
}

impl Channel for FakeHost {
    fn data(&mut self) -> &mut [u8] {
        &mut self.data
    }

    fn call(&mut self, request: Request, arguments: [u64; 2]) -> u64 {
        let [first, second] = arguments.map(|argument| argument as usize);
        self.calls += 1;
        let result = match request {
            Request::Read => self.archive[second..].to_vec(),
            Request::Receive => {
                let message = self.next_message(first);
                self.asleep = message.is_empty();
                message
            }
            Request::Write => {
                self.output[first].extend(&self.data[..second]);
                if self.asleep && !self.replies.is_empty() {
                    self.waker.write_all(&[0]).unwrap();
                }
                self.messages.extend(self.replies.drain(..));
                Vec::new()
            }
            _ => return REFUSED,
        };
        self.fill(&result)
    }

    fn wake_line(&self) -> &OwnedFd {
        &self.wake_line
    }
}
