//! Which bytes a splice takes from a pipe.
//!
//! The pipe may be empty as the splice begins, and the bytes are gone from it when that ends. But
//! there is one CPU, and a thread that is splicing from a pipe adds nothing to it. So the pipe is
//! looked at whenever threads switch, and what has left its front since is what was taken.

use std::collections::BTreeMap;
use std::ops::Range;

use reprise_flow::pieces::{self, Piece};
use reprise_pass::structures::{File, Structure};
use reprise_pass::{Fault, PhysAddr, Task, VirtAddr, limit};

use crate::inflow::{Context, Inflow, Key};
use crate::outflow::Payload;

limit!(
    static OPEN = "taint-splices",
    1 << 12,
    "splices from pipes that are under way at once",
    "`taint` does not list the bytes of further splices",
);

struct Splice {
    task: Task,
    /// The address of the pipe's open file.
    pipe: VirtAddr,
    /// The source that it is, and the name of that stream.
    source: Option<(Key, Option<String>)>,
    /// As it was last seen.
    contents: Vec<Range<PhysAddr>>,
    taken: u64,
    payload: Payload,
}

/// Those that are under way, by the position at which each began.
#[derive(Default)]
pub struct Splices(BTreeMap<u64, Splice>);

pub fn size(contents: &[Range<PhysAddr>]) -> u64 {
    contents
        .iter()
        .map(|part| part.end.0.saturating_sub(part.start.0))
        .sum()
}

/// The pieces of some of a pipe's bytes, with offsets from `first` on.
pub fn part_of(contents: &[Range<PhysAddr>], wanted: Range<u64>, first: u64) -> Vec<Piece> {
    let within = |piece: Piece| {
        let start = piece.offset.max(wanted.start);
        let end = wanted.end.min(piece.offset + piece.length as u64);
        (start < end).then(|| Piece {
            offset: first + start - wanted.start,
            start: piece.start + (start - piece.offset),
            length: (end - start) as usize,
        })
    };
    pieces::in_ram(contents)
        .into_iter()
        .filter_map(within)
        .collect()
}

impl Splices {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes any call that is about to pass on the bytes of this descriptor.
    pub fn begin(
        &mut self,
        at: u64,
        fd: u32,
        context: &mut Context,
        inflow: &mut Inflow,
    ) -> Result<(), Fault> {
        let Some(file) = context.current.file(fd)? else {
            return Ok(());
        };
        if file.pipe_contents()?.is_none() || !OPEN.allows(self.0.len() + 1) {
            return Ok(());
        }
        let source = match inflow.source_of(context, fd, file)? {
            Some(key) => Some((key, inflow.stream_name(context, key, file)?)),
            None => None,
        };
        let mut splice = Splice {
            task: context.task.clone(),
            pipe: file.address,
            source,
            contents: Vec::new(),
            taken: 0,
            payload: Payload::default(),
        };
        splice.look(context, inflow);
        self.0.insert(at, splice);
        Ok(())
    }

    pub fn look(&mut self, context: &mut Context, inflow: &mut Inflow) {
        self.0
            .values_mut()
            .for_each(|splice| splice.look(context, inflow));
    }

    /// Takes any call that is over. If it has spliced just `length` bytes from a pipe, returns them.
    pub fn end(&mut self, at: u64, length: u64) -> Option<Payload> {
        let splice = self.0.remove(&at)?;
        // Those that waited behind it saw the same bytes go.
        for other in self
            .0
            .values_mut()
            .filter(|it| length > 0 && it.pipe == splice.pipe)
        {
            other.taken = 0;
            other.payload = Payload::default();
        }
        (splice.taken == length).then_some(splice.payload)
    }
}

impl Splice {
    fn look(&mut self, context: &mut Context, inflow: &mut Inflow) {
        let memory = context.guest.memory();
        // If it cannot be read, the count of what was taken will not agree with the result.
        let now = memory.and_then(|memory| File::at(&memory, self.pipe).pipe_contents().ok()?);
        let Some(now) = now.filter(|now| *now != self.contents) else {
            return;
        };
        let gone = size(&self.contents).saturating_sub(size(&now));
        self.payload
            .add(context, &part_of(&self.contents, 0..gone, self.taken));
        self.taken += gone;
        if let Some((key, name)) = self.source.clone().filter(|_| !now.is_empty()) {
            let running = std::mem::replace(&mut context.task, self.task.clone());
            inflow.label(
                context,
                key,
                name,
                None,
                &part_of(&now, 0..u64::MAX, self.taken),
            );
            context.task = running;
        }
        self.contents = now;
    }
}
