//! Making one file of a trace, or of a window of it, and of all that its replay reads.
//!
//! The trace is replayed once, noting each page that the guest or the observer uses. The pack opens
//! with those pages as they were at the window's start. If the replay diverges and resumes, each
//! stretch gets a keyframe of its own in the same way.

use std::io::Write;

use reprise_pc::cpu::Cpu;
use reprise_pc::{Checkpoint, clock};
use reprise_replayer::{At, Goal, Observer, Replayer, Report, Stretch, Verdict};
use reprise_schema::{
    Action, Ending, Event, Header, Kind, Moment, Pack, PointKind, Trace, TraceError, Writer,
};

use crate::{Bookmark, EvidenceError, PrivateKey, bookmarks};

type Result<T> = std::result::Result<T, EvidenceError>;

#[derive(Clone, Copy, Default)]
pub struct Packing<'a> {
    pub from: Option<At>,
    pub to: Option<At>,
    pub key: Option<&'a PrivateKey>,
    /// What analysis needs in place of the kernel's image.
    pub kernel_notes: Option<&'a [u8]>,
    /// Those in the window go along.
    pub bookmarks: &'a [Bookmark],
}

/// What went into a pack.
#[derive(Debug, Default)]
pub struct Packed {
    /// The instructions and the nanoseconds at which it starts and ends.
    pub instructions: [u64; 2],
    pub nanoseconds: [u64; 2],
    pub pages: u64,
    /// Whether it replays to its end without a gap.
    pub verified: bool,
}

struct Packer<'a, W> {
    packing: Packing<'a>,
    trace: &'a Trace,
    out: Writer<W>,
    events: Box<dyn Iterator<Item = std::result::Result<Event, TraceError>> + 'a>,
    /// How many events have been copied or passed over.
    passed: u64,
    /// `None` until the window begins.
    packed: Option<Packed>,
}

impl Packing<'_> {
    /// Whatever `observer` reads of the machine, even in looking back, is packed too.
    pub fn write(
        self,
        replayer: &mut Replayer,
        trace: &Trace,
        observer: &mut dyn Observer,
        out: impl Write,
    ) -> Result<Packed> {
        let pack = Some(Pack {
            signer: self.key.map(|key| key.public().0),
        });
        let mut metadata = trace.notes()?;
        metadata.retain(|(name, _)| !name.starts_with(bookmarks::NOTE));
        if let Some(from) = self.from.filter(|&from| from != At::Count(0)) {
            metadata.push((Header::WINDOW_NOTE.into(), format!("from {from}")));
        }
        let mut out = Writer::new(
            out,
            &Header {
                pack,
                metadata,
                ..trace.header.clone()
            },
        )?;
        self.kernel_notes
            .map_or(Ok(()), |notes| out.kernel_notes(notes))?;
        let mut packer = Packer {
            packing: self,
            trace,
            out,
            events: Box::new(trace.events()),
            passed: 0,
            packed: None,
        };
        let report = replayer.drive(trace, |stretch| packer.stretch(stretch, observer))?;
        packer.finish(&report)
    }
}

/// Runs to `at`, and from there to the first point at which the log can be cut.
fn run_to(stretch: &mut Stretch, at: At, observer: &mut dyn Observer) -> Result<Option<Verdict>> {
    let mut goal = if stretch.has_reached(at) {
        At::Count(0)
    } else {
        at
    };
    loop {
        if let Some(verdict) = stretch.run(Goal::At(goal), &mut |_, _| Ok(()), observer)? {
            return Ok(Some(verdict));
        }
        // Between the shim's look at the alarm and its exit, the guest's path depends on the next
        // event.
        let ringing = Kind::Alarm {
            ticks: clock::ticks(&stretch.machine.ram),
        };
        if stretch.machine.cpu.settled()?
            && stretch
                .next_event()
                .is_none_or(|event| event.kind != ringing)
        {
            return Ok(None);
        }
        goal = At::Count(stretch.position() + 1);
    }
}

/// The event that ends a window here. Its proof comes from the replay, and not from the recorder.
fn cut(stretch: &mut Stretch) -> Result<Event> {
    let time = stretch
        .next_event()
        .map_or(stretch.tally().nanoseconds, |event| event.time);
    let moment = Moment {
        place: PointKind::Retired,
        count: stretch.position(),
        mark: stretch.machine.mark()?,
        proof: Some(Box::new(stretch.machine.fingerprint()?)),
        action: Action::End(Ending::Cut),
        packets: Vec::new(),
    };
    Ok(Event {
        time,
        kind: Kind::Moment(moment),
    })
}

impl<W: Write> Packer<'_, W> {
    /// Moves on until this many of the trace's events are behind.
    fn pass(&mut self, events: u64, copy: bool) -> Result<()> {
        for event in self
            .events
            .by_ref()
            .take(events.saturating_sub(self.passed) as usize)
        {
            let event = event?;
            if copy {
                self.out.append(event)?;
            }
        }
        self.passed = self.passed.max(events);
        Ok(())
    }

    fn stretch(
        &mut self,
        stretch: &mut Stretch,
        observer: &mut dyn Observer,
    ) -> Result<Option<Verdict>> {
        let Packing { from, to, .. } = self.packing;
        if let Some(from) = from.filter(|_| self.packed.is_none()) {
            let verdict = run_to(stretch, from, &mut ())?;
            if verdict.is_some() || stretch.machine.ending().is_some() {
                return Ok(verdict);
            }
        }
        if to.is_some_and(|to| stretch.has_reached(to)) {
            return self
                .packed
                .as_ref()
                .map(|_| None)
                .ok_or(EvidenceError::EmptyWindow);
        }
        // A gap's events cannot be replayed, but they are evidence, unless they may be beyond the
        // window.
        self.pass(
            stretch.tally().events,
            self.packed.is_some() && to.is_none(),
        )?;

        let start = stretch.position();
        let time = stretch.tally().nanoseconds;
        let checkpoint = Checkpoint::of(&mut stretch.machine)?;
        stretch.machine.track_use()?;
        stretch.remember()?;
        stretch.show(observer, |observer, view| observer.start(view))?;
        let verdict = match to {
            Some(to) => run_to(stretch, to, observer)?,
            None => stretch.run(Goal::End, &mut |_, _| Ok(()), observer)?,
        };
        stretch.show(observer, |observer, view| observer.finish(view))?;
        // Any stretch may turn out to be the pack's last.
        let end = stretch.checkpoint()?;
        observer.conclude(stretch, true);
        stretch.restore(&end)?;
        let used = stretch.machine.take_used();
        checkpoint.write_excerpt(
            &mut self.out,
            time,
            &used,
            &self.trace.header,
            stretch.store(),
        )?;
        self.pass(
            stretch.tally().events + u64::from(matches!(verdict, Some(Verdict::Diverged(_)))),
            true,
        )?;

        let first = self.packed.is_none();
        let packed = self.packed.get_or_insert(Packed {
            instructions: [start; 2],
            nanoseconds: [time; 2],
            ..Packed::default()
        });
        packed.instructions[1] = stretch.position();
        packed.nanoseconds[1] = stretch.tally().nanoseconds;
        packed.pages += used.values().map(|pages| pages.len()).sum::<u64>();
        packed.verified = first && matches!(verdict, Some(Verdict::Verified(_)));
        if verdict.is_none() {
            // So the window ends only if the recorder's own next digest bears the replay out.
            let end = cut(stretch)?;
            if let None | Some(Verdict::Verified(_)) =
                stretch.run(Goal::Proof, &mut |_, _| Ok(()), &mut ())?
            {
                packed.nanoseconds[1] = end.time;
                packed.verified = first;
                self.out.append(end)?;
            }
        }
        Ok(verdict)
    }

    fn finish(mut self, report: &Report) -> Result<Packed> {
        let Packing {
            from,
            to,
            key,
            bookmarks,
            ..
        } = self.packing;
        let packed = self
            .packed
            .take()
            .ok_or_else(|| EvidenceError::beyond(from.unwrap_or(At::Count(0)), report))?;
        if to.is_none() {
            self.pass(u64::MAX, true)?;
        }
        let [first, last] = packed.instructions;
        let within = bookmarks
            .iter()
            .filter(|bookmark| (first..=last).contains(&bookmark.at));
        let notes: Vec<_> = within.map(Bookmark::to_note).collect();
        if !notes.is_empty() {
            self.out.notes(&notes)?;
        }
        self.out.seal(|link| key.map(|key| key.sign(link)))?;
        Ok(packed)
    }
}
