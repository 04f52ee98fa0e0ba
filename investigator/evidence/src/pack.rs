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
use tracing::debug;

use crate::{Bookmark, EvidenceError, PrivateKey, bookmarks};

type Result<T> = std::result::Result<T, EvidenceError>;

/// The options for making a pack.
#[derive(Clone, Copy, Default)]
pub struct Packing<'a> {
    /// The start of the window. By default it is the trace's start.
    pub from: Option<At>,
    /// The end of the window. By default it is the trace's end.
    pub to: Option<At>,
    /// The key to sign with.
    pub key: Option<&'a PrivateKey>,
    /// The kernel's symbols and types, which analysis needs in place of its image.
    pub kernel_notes: Option<&'a [u8]>,
    /// The pack carries those of these that lie in the window.
    pub bookmarks: &'a [Bookmark],
}

/// What went into a pack.
#[derive(Debug, Default)]
pub struct Packed {
    /// The positions at which it starts and ends.
    pub instructions: [u64; 2],
    /// The times at which it starts and ends.
    pub nanoseconds: [u64; 2],
    /// How many pages of memory and of images it holds.
    pub pages: u64,
    /// Whether it replays to its end without a gap.
    pub verified: bool,
}

/// A pack while it is being written.
struct Packer<'a, W> {
    packing: Packing<'a>,
    trace: &'a Trace,
    out: Writer<W>,
    events: Box<dyn Iterator<Item = std::result::Result<Event, TraceError>> + 'a>,
    /// How many of the trace's events have been copied or skipped.
    events_done: u64,
    /// `None` until the window begins.
    packed: Option<Packed>,
}

impl Packing<'_> {
    /// Writes the pack to `out`. Whatever `observer` reads of the machine is packed too, even what
    /// it reads when it looks back at the end.
    pub fn write(
        self,
        replayer: &mut Replayer,
        trace: &Trace,
        observer: &mut dyn Observer,
        out: impl Write,
    ) -> Result<Packed> {
        debug!(from = ?self.from, to = ?self.to, signed = self.key.is_some(), "packing");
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
            events_done: 0,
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
        let alarm = Kind::Alarm {
            ticks: clock::ticks(&stretch.machine.ram),
        };
        if stretch.machine.cpu.settled()?
            && stretch.next_event().is_none_or(|event| event.kind != alarm)
        {
            return Ok(None);
        }
        goal = At::Count(stretch.position() + 1);
    }
}

/// Makes the event that ends a window here. Its proof comes from the replay, not the recorder.
fn cut_event(stretch: &mut Stretch) -> Result<Event> {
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
        peers: Vec::new(),
    };
    Ok(Event {
        time,
        kind: Kind::Moment(moment),
    })
}

impl<W: Write> Packer<'_, W> {
    /// Copies or skips the trace's events, until `events` of them are done.
    fn advance_events(&mut self, events: u64, copy: bool) -> Result<()> {
        for event in self
            .events
            .by_ref()
            .take(events.saturating_sub(self.events_done) as usize)
        {
            let event = event?;
            if copy {
                self.out.append(event)?;
            }
        }
        self.events_done = self.events_done.max(events);
        Ok(())
    }

    /// Packs the part of one stretch that lies in the window. Returns `None` if the window ends
    /// here, and otherwise how the stretch ended.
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
        self.advance_events(
            stretch.tally().events,
            self.packed.is_some() && to.is_none(),
        )?;

        let start = stretch.position();
        let time = stretch.tally().nanoseconds;
        debug!(start, "replaying a segment to find the pages that it uses");
        let checkpoint = Checkpoint::of(&mut stretch.machine)?;
        stretch.machine.track_use()?;
        stretch.remember()?;
        stretch.show(observer, |observer, view| observer.start(view))?;
        let verdict = match to {
            Some(to) => run_to(stretch, to, observer)?,
            None => stretch.run(Goal::End, &mut |_, _| Ok(()), observer)?,
        };
        stretch.show(observer, |observer, view| observer.finish(view))?;
        // Any stretch may turn out to be the pack's last, so let the observer conclude each.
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
        self.advance_events(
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
        debug!(
            end = stretch.position(),
            pages = packed.pages,
            "packed a segment"
        );
        if verdict.is_none() {
            // The window ends inside this stretch. Write its end only if the recorder's own next
            // digest confirms the replay.
            let end = cut_event(stretch)?;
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

    /// Writes the remaining events, the bookmarks and the seal.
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
            self.advance_events(u64::MAX, true)?;
        }
        let [first, last] = packed.instructions;
        let within = bookmarks
            .iter()
            .filter(|bookmark| (first..=last).contains(&bookmark.at));
        let notes: Vec<_> = within.map(Bookmark::to_note).collect();
        if !notes.is_empty() {
            self.out.notes(&notes)?;
        }
        debug!(
            bookmarks = notes.len(),
            verified = packed.verified,
            "sealing the pack"
        );
        self.out.seal(|link| key.map(|key| key.sign(link)))?;
        Ok(packed)
    }
}
