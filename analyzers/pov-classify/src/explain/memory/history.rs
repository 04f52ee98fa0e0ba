//! What one thread did in user mode before some position, newest first.
//!
//! It is recorded a chunk at a time, and only when a search reaches that far back. The time in which
//! other threads ran is passed over at full speed.

use std::ops::Range;
use std::rc::Rc;

use reprise_pass::{
    Effect, Event, Executed, Findings, Fpu, Guest, Pass, Past, Rings, SeekError, Subscriptions,
    Transition, VirtAddr,
};
use rustc_hash::FxHashMap;

use super::record::{Buffer, Decoded, Record};
use crate::traffic::{Traffic, Transfer};

/// The positions that are recorded at once.
const CHUNK: u64 = 1 << 16;
/// The history ends after this many steps or chunks. What lies beyond gives no evidence.
const STEP_BUDGET: usize = 1 << 17;
const CHUNK_BUDGET: usize = 12;

/// A load or a store, by the index of its step in a [`History`], and the byte of it that matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Access {
    pub index: usize,
    pub write: bool,
    pub address: u64,
}

pub struct History<'h, 'p, 'a, 'f> {
    pub past: &'h mut Past<'p, 'a>,
    pub findings: &'h mut Findings<'f>,
    pub traffic: &'h Traffic,
    pub end: u64,
    /// The positions that have yet to be recorded.
    left: Range<u64>,
    chunks: usize,
    recorder: Recorder<'h>,
    records: Vec<Record>,
}

impl<'h, 'p, 'a, 'f> History<'h, 'p, 'a, 'f> {
    /// The thread must be running at the window's end.
    pub fn new(
        past: &'h mut Past<'p, 'a>,
        findings: &'h mut Findings<'f>,
        traffic: &'h Traffic,
        tid: u32,
        window: Range<u64>,
    ) -> Self {
        let span = past.span();
        let window = window.start.max(*span.start())..window.end.min(*span.end());
        Self {
            past,
            findings,
            traffic,
            end: window.end,
            chunks: 0,
            recorder: Recorder {
                tid,
                transfers: traffic.by_call(&window),
                was_running: true,
                ..Recorder::default()
            },
            left: window,
            records: Vec::new(),
        }
    }

    /// The step that is this many before the newest, unless the history ends before it.
    pub fn reach(&mut self, index: usize) -> Result<Option<&Record>, SeekError> {
        while index >= self.records.len() && self.extend()? {}
        Ok(self.records.get(index))
    }

    /// A step that has been reached.
    pub fn record(&self, index: usize) -> &Record {
        &self.records[index]
    }

    /// Shows the machine as a step that has been reached begins.
    pub fn look<T>(
        &mut self,
        index: usize,
        look: impl FnOnce(&Record, &Guest) -> T,
    ) -> Result<T, SeekError> {
        let record = &self.records[index];
        self.past.at(record.at, |guest| look(record, guest))
    }

    /// What a step other than the newest did to each byte.
    pub fn effects(&self, index: usize) -> Vec<Effect> {
        let record = &self.records[index];
        let transition = Transition {
            step: &record.step,
            after: self.records[index - 1].step.before,
            fpu: record.fpu.each_ref().map(|fpu| &**fpu),
        };
        transition.effects()
    }

    fn extend(&mut self) -> Result<bool, SeekError> {
        if self.records.len() >= STEP_BUDGET || self.chunks == CHUNK_BUDGET {
            return Ok(false);
        }
        if !self.recorder.was_running {
            self.skip_other_threads()?;
        }
        if self.left.is_empty() {
            return Ok(false);
        }
        let chunk = self.take(CHUNK);
        self.past.replay(chunk, &mut self.recorder, self.findings)?;
        self.records.extend(self.recorder.records.drain(..).rev());
        self.chunks += 1;
        Ok(true)
    }

    /// Takes the last of the positions that are left.
    fn take(&mut self, length: u64) -> Range<u64> {
        let end = self.left.end;
        self.left.end = self.left.start.max(end.saturating_sub(length));
        self.left.end..end
    }

    fn skip_other_threads(&mut self) -> Result<(), SeekError> {
        let mut length = 8 * CHUNK;
        while !self.left.is_empty() {
            let mut turns = Turns {
                tid: self.recorder.tid,
                is_running: false,
                last: None,
            };
            let window = self.take(length);
            self.past.replay(window, &mut turns, self.findings)?;
            if let Some(last) = turns.last {
                self.left.end = last;
                break;
            }
            length *= 8;
        }
        Ok(())
    }
}

fn is_running(tid: u32, guest: &Guest) -> bool {
    guest.task().is_some_and(|task| task.tid == tid)
}

/// Finds where a thread's last turn on the CPU ended.
struct Turns {
    tid: u32,
    is_running: bool,
    last: Option<u64>,
}

impl Pass for Turns {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            switches: true,
            ..Subscriptions::default()
        }
    }

    fn start(&mut self, guest: &Guest, _: &mut Findings) {
        self.is_running = is_running(self.tid, guest);
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        if let Event::Switch(next) = event {
            self.finish(guest, findings);
            self.is_running = next.is_ok_and(|task| task.tid == self.tid);
        }
    }

    fn finish(&mut self, guest: &Guest, _: &mut Findings) {
        if self.is_running {
            self.last = Some(guest.at);
        }
    }
}

/// Records one chunk after another.
#[derive(Default)]
struct Recorder<'t> {
    tid: u32,
    transfers: FxHashMap<u64, Vec<&'t Transfer>>,
    decoded: FxHashMap<(VirtAddr, [u8; 16]), Rc<Decoded>>,
    /// Whether the thread ran as the latest chunk began.
    was_running: bool,
    is_running: bool,
    /// Where the last step ended. Only the kernel can put another thread in its place.
    position: u64,
    fpu: Rc<Fpu>,
    records: Vec<Record>,
}

impl Pass for Recorder<'_> {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            instructions: Rings::USER,
            ..Subscriptions::default()
        }
    }

    fn start(&mut self, guest: &Guest, _: &mut Findings) {
        self.was_running = is_running(self.tid, guest);
        self.is_running = self.was_running;
        self.position = guest.at;
        self.fpu = guest.cpu.fpu.into();
    }

    fn observe(&mut self, event: &Event, guest: &Guest, _: &mut Findings) {
        let Event::Instruction(step) = *event else {
            return;
        };
        let at = guest.at - step.count;
        if std::mem::replace(&mut self.position, guest.at) != at {
            self.is_running = is_running(self.tid, guest);
        }
        if self.is_running {
            let record = self.record(at, step, guest);
            self.records.push(record);
        }
    }
}

impl Recorder<'_> {
    fn record(&mut self, at: u64, step: &Executed, guest: &Guest) -> Record {
        let mut bytes = [0; 16];
        let mut transfers = Vec::new();
        match step.code() {
            Some(code) => {
                bytes[..code.len()].copy_from_slice(code);
                transfers = self.transfers.remove(&at).unwrap_or_default();
            }
            None => _ = guest.read_user(step.pc(), &mut bytes),
        }
        let decoded = self
            .decoded
            .entry((step.pc(), bytes))
            .or_insert_with(|| Decoded::new(&bytes, step).into());
        let before = Rc::clone(&self.fpu);
        if *before != guest.cpu.fpu {
            self.fpu = guest.cpu.fpu.into();
        }
        let buffers = transfers.iter().map(|transfer| Buffer {
            is_filled: transfer.inward,
            span: transfer.buffer.clone(),
        });
        Record {
            at,
            step: step.clone(),
            decoded: Rc::clone(decoded),
            fpu: [before, Rc::clone(&self.fpu)],
            buffers: buffers.collect(),
        }
    }
}
