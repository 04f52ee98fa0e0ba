//! The agent's channel: a doorbell port and a window of shared memory. [`abi`] is its manual.

use crate::abi::{self, Request, Stream};
use reprise_schema::Ending;

use super::DeviceBus;
use crate::cpu::CpuError;
use crate::{Inputs, PhysAddr, Question, Ram};

const DATA: PhysAddr = PhysAddr(abi::WINDOW + abi::DATA as u64);
const MAX_FAILURE: usize = 4096;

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
    (length <= abi::DATA_SIZE as u64).then(|| ram.slice(DATA, length as usize).ok())?
}

/// Returns as much of `bytes` as fits.
fn reply(ram: &mut Ram, bytes: &[u8]) -> Option<u64> {
    let bytes = &bytes[..bytes.len().min(abi::DATA_SIZE)];
    ram.write(DATA, bytes).ok().map(|()| bytes.len() as u64)
}

impl<I: Inputs> DeviceBus<'_, I> {
    pub(super) fn ring(&mut self, ram: &mut Ram, code: u8) {
        let result = request(code).and_then(|request| self.serve(ram, request));
        // Only a pack can lack the window, and that ends its replay.
        let _ = ram.put(word(abi::RESULT), result.unwrap_or(abi::REFUSED));
    }

    fn serve(&mut self, ram: &mut Ram, request: Request) -> Option<u64> {
        let [first, second] = abi::ARGUMENTS.map(|offset| ram.get::<u64>(word(offset)).ok());
        let (first, second) = first.zip(second)?;
        match request {
            Request::Entropy => return reply(ram, &self.ask(Question::Entropy)?),
            Request::WallClock => {
                let time = self.wall_clock(ram)?;
                return reply(ram, &time);
            }
            Request::Receive => {
                let room = (first as usize).min(abi::DATA_SIZE - 1);
                return reply(ram, &self.ask(Question::Message { room })?);
            }
            Request::Read if first == abi::JOB => {
                return reply(ram, self.attachments.job.get(second as usize..)?);
            }
            Request::Read => return self.read_archive(ram, first, second),
            Request::Write => {
                let stream = [Stream::Stdout, Stream::Stderr, Stream::Session]
                    .into_iter()
                    .find(|&known| known as u64 == first)?;
                self.output(stream, carried(ram, second)?);
            }
            Request::Ready => self.effects.ready = true,
            Request::Exit => {
                self.effects.signal = second as u8;
                self.effects.end(Ending::Exited(first as u8));
            }
            Request::Fail => {
                self.effects.failure = carried(ram, first.min(MAX_FAILURE as u64))?.into();
                self.effects.end(Ending::Failed);
            }
        }
        Some(0)
    }

    fn read_archive(&mut self, ram: &mut Ram, index: u64, offset: u64) -> Option<u64> {
        let archive = self.attachments.archives.get(index as usize)?;
        let length = archive
            .size()
            .checked_sub(offset)?
            .min(abi::DATA_SIZE as u64);
        let read = archive.read(offset, ram.slice_mut(DATA, length as usize).ok()?);
        self.attempt(|_| read.map_err(|error| CpuError::from(error).into()))
            .map(|()| length)
    }
}
