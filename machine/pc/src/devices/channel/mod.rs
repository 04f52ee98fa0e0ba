//! The agent's channel: a doorbell port and a window of shared memory. [`abi`] is its manual.

pub mod abi;

use abi::{Request, Stream};
use reprise_schema::{Ending, Header};
use reprise_store::{Image, Store, StoreError};

use super::Wiring;
use crate::{Inputs, PhysAddr, Question, Ram};

const IN_RAM: &str = "the smallest RAM holds the window";
const DATA: PhysAddr = PhysAddr(abi::WINDOW + abi::DATA as u64);
const MAX_FAILURE: usize = 4096;

/// What the agent can read. It is fixed for the run, so reading it is not logged.
#[derive(Default)]
pub struct Attachments {
    job: Vec<u8>,
    archives: Vec<Image>,
}

impl Attachments {
    pub fn of(header: &Header, store: &Store) -> Result<Self, StoreError> {
        let archives =
            header.archives.iter().map(|archive| store.get(archive.hash)).collect::<Result<_, _>>()?;
        Ok(Self { job: header.job.clone(), archives })
    }

    fn part(&self, index: u64, offset: u64) -> Option<&[u8]> {
        let whole: &[u8] = if index == abi::JOB { &self.job } else { self.archives.get(index as usize)? };
        whole.get(offset as usize..)
    }
}

fn request(code: u8) -> Option<Request> {
    use Request::*;
    [Ready, Entropy, WallClock, Read, Write, Receive, Exit, Fail]
        .into_iter()
        .find(|&known| known as u8 == code)
}

fn word(offset: usize) -> PhysAddr {
    PhysAddr(abi::WINDOW + offset as u64)
}

fn carried(ram: &Ram, length: u64) -> Option<&[u8]> {
    ram.slice(DATA, abi::DATA_SIZE).expect(IN_RAM).get(..length as usize)
}

/// Returns as much of `bytes` as fits.
fn reply(ram: &mut Ram, bytes: &[u8]) -> u64 {
    let bytes = &bytes[..bytes.len().min(abi::DATA_SIZE)];
    ram.write(DATA, bytes).expect(IN_RAM);
    bytes.len() as u64
}

impl<I: Inputs> Wiring<'_, I> {
    pub(super) fn ring(&mut self, ram: &mut Ram, code: u8) {
        let result = request(code).and_then(|request| self.serve(ram, request));
        ram.put(word(abi::RESULT), result.unwrap_or(abi::REFUSED)).expect(IN_RAM);
    }

    fn serve(&mut self, ram: &mut Ram, request: Request) -> Option<u64> {
        let [first, second]: [u64; 2] = abi::ARGUMENTS.map(|offset| ram.get(word(offset)).expect(IN_RAM));
        match request {
            Request::Entropy => return Some(reply(ram, &self.ask(Question::Entropy)?)),
            Request::WallClock => return Some(reply(ram, &self.ask(Question::WallClock)?)),
            Request::Receive => {
                let room = (first as usize).min(abi::DATA_SIZE - 1);
                return Some(reply(ram, &self.ask(Question::Message { room })?));
            }
            Request::Read => return Some(reply(ram, self.attachments.part(first, second)?)),
            Request::Write => {
                let stream =
                    [Stream::Stdout, Stream::Stderr].into_iter().find(|&known| known as u64 == first)?;
                self.output(stream, carried(ram, second)?);
            }
            Request::Ready => self.effects.ready = true,
            Request::Exit => self.effects.end(Ending::Exited(first as u8)),
            Request::Fail => {
                self.effects.failure = carried(ram, first.min(MAX_FAILURE as u64))?.into();
                self.effects.end(Ending::Failed);
            }
        }
        Some(0)
    }
}
