//! A run whose only partner is the caller, with whom it takes turns on one thread.

use std::fs::File;
use std::time::Duration;

use reprise_pc::Machine;
use reprise_pc::abi::Stream;
use reprise_pc::cpu::Cpu;
use reprise_schema::Note;
use reprise_store::ImageLock;

use crate::journal::Journal;
use crate::live::Live;
use crate::{Outcome, RecordError, Recorder, Run, SaveOptions, Streams, World};

/// What one dialogue leaves to the next: an emulator, with its translations.
#[derive(Default)]
pub struct EmulatorCache {
    cpu: Option<Box<dyn Cpu>>,
    world: Option<World>,
    /// The last run's images, which the next one mostly shares.
    images: Vec<ImageLock>,
}

/// A run that takes turns with its caller. The guest runs only while the caller listens, and by a
/// [clock](crate::clock) of its own.
pub struct Dialogue<'a> {
    machine: Machine<'a>,
    live: Live<'a>,
}

/// What [`Dialogue::listen`] returned for.
pub enum DialogueEvent {
    Output(Stream, Vec<u8>),
    Nothing,
    Ended(Outcome),
}

impl Recorder<'_> {
    /// Starts a run that takes turns with the caller. Without a `trace`, nothing is logged.
    pub fn dialogue<'a>(
        &self,
        cache: &'a mut EmulatorCache,
        run: Run,
        trace: Option<File>,
    ) -> Result<Dialogue<'a>, RecordError> {
        // Hardware serves one machine.
        let used = cache.cpu.take().filter(|cpu| cpu.retired().is_some());
        let cpu = cache.cpu.insert(used.map_or_else(&self.new_cpu, Ok)?);
        let timeout = run.timeout;
        let (machine, header) = self.begin(&mut **cpu, run)?;
        cache.images = self.hold(header.images());
        let open =
            |file: File| Journal::new(header, SaveOptions::default(), move |_| file.try_clone());
        let journal = trace.map(open).transpose().map_err(RecordError::Create)?;
        let world = cache
            .world
            .insert(World::without_network(Streams::for_dialogue()));
        Ok(Dialogue {
            live: Live::new(&machine, &self.profile, world, journal, timeout)?,
            machine,
        })
    }
}

impl Dialogue<'_> {
    /// The time since the run began.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.live.now())
    }

    /// Leaves a message for the agent.
    pub fn say(&mut self, message: Vec<u8>) {
        self.live.world.streams.say(message);
    }

    /// Runs the guest until the agent writes something, or the run ends, or it is `until`.
    pub fn listen(&mut self, until: Duration) -> Result<DialogueEvent, RecordError> {
        if self.live.tally.ending.is_none() {
            self.live.pause = Some(until.as_nanos().try_into().unwrap_or(u64::MAX));
            self.machine.run(&mut self.live)?;
            if self.live.tally.ending.is_some() {
                self.live.write(|journal| journal.finish())?;
            }
        }
        Ok(match self.live.world.streams.take_output() {
            Some((stream, bytes)) => DialogueEvent::Output(stream, bytes),
            None => self
                .live
                .outcome(&self.machine)
                .map_or(DialogueEvent::Nothing, DialogueEvent::Ended),
        })
    }

    /// Adds to the trace, unless the run has ended.
    pub fn note(&mut self, notes: &[Note]) -> Result<(), RecordError> {
        let is_open = self.live.tally.ending.is_none();
        self.live.write(|journal| {
            if is_open {
                journal.writer.notes(notes)
            } else {
                Ok(())
            }
        })
    }
}

impl Drop for Dialogue<'_> {
    /// Finishes the trace, so that a dialogue that is broken off still replays as far as it went.
    fn drop(&mut self) {
        let _ = self.live.write(|journal| journal.finish());
    }
}
