//! Tracing a value to its origin, with a bookmark at each copy.

use reprise_evidence::Bookmark;
use reprise_pass::{Budget, Byte, Hop, How, Place, Step, Touch, TraceBack};
use reprise_pc::cpu::bits::{gpr, pte};

use crate::subject::register_name;
use crate::{DebugError, Interrupt, Result, Session};

/// A little arithmetic is followed, since bytes are often put together with shifts.
const BUDGET: Budget = Budget {
    depth: 4,
    hops: 20_000,
    steps: 4_000_000,
};
const STEPS_SHOWN: usize = 100;

/// The note for one hop's bookmark.
fn describe_hop(Hop { step, byte, how }: &Hop, word_size: u8) -> String {
    let place = match (byte.address, byte.place) {
        (Some(address), _) => address.to_string(),
        (None, Place::General(number, _)) => {
            register_name(gpr::NAMES[usize::from(number)], word_size)
        }
        (None, Place::Pc(_)) => register_name("rip", word_size),
        (None, Place::Vector(number, ..16)) => format!("xmm{number}"),
        (None, Place::Vector(number, _)) => format!("ymm{number}"),
        (None, place) => place.to_string(),
    };
    let action = match how {
        How::Copied => format!("copies the value to {place}"),
        How::Adjusted | How::Computed => format!("computes {place}"),
        How::LookedUp => format!("uses the value as an index to load {place}"),
        How::Constant => format!("sets {place} to a constant"),
        How::Boundary(_) => return format!("the kernel stores the value at {place}"),
        How::Device => return format!("a device supplies the value at {place}"),
        How::Start => return format!("the value is already in {place} when the replay begins"),
        How::Unfollowed => return format!("the value is in {place}, and cannot be traced further"),
    };
    format!("`{}` at {} {action}", step.instruction, step.pc)
}

impl Session<'_> {
    /// Traces the bytes at `places` backwards, and saves a bookmark for each hop. Returns the
    /// bookmarks, newest first, and the number of hops that got none.
    ///
    /// In a process, tracing ends where the kernel hands the value over. Hops in which the kernel
    /// only saves and restores it are not shown.
    pub(crate) fn trace_origin(
        &mut self,
        places: &[Place],
        interrupt: Interrupt,
    ) -> Result<(Vec<Bookmark>, usize)> {
        let subject = self.subject.clone();
        let space = self.look(|view, _| view.cpu.cr3 & pte::ADDRESS)?;
        let is_own = |step: &Step| {
            subject.process().is_none()
                || subject.owns(step.user, step.pc.0) && step.cr3 & pte::ADDRESS == space
        };
        let mut is_interrupted = false;
        let boundary = |step: &Step, touch, byte: &Byte| {
            let is_visible = byte
                .address
                .is_some_and(|address| subject.owns(!address.is_kernel(), address.0));
            is_interrupted = is_interrupted || interrupt();
            is_interrupted
                || touch == Touch::Write && is_visible && !subject.owns(step.user, step.pc.0)
        };
        let flow = self
            .timeline
            .seek(self.at)?
            .trace(self.at, places, BUDGET, boundary)?;
        if is_interrupted {
            return Err(DebugError::Interrupted(self.at));
        }
        let mut hops = flow.hops();
        hops.retain(|hop| hop.how.is_source() || is_own(&hop.step));
        // One bookmark stands for all the bytes of an instruction or a REP, and for a run of stores
        // by the kernel.
        hops.sort_by_key(|Hop { step, byte, .. }| {
            let is_upper = matches!(byte.place, Place::Vector(_, 16..));
            (std::cmp::Reverse(step.at), byte.address, !is_upper)
        });
        hops.dedup_by(|earlier, later| {
            let is_next = !is_own(&later.step) || earlier.step.at + 1 == later.step.at;
            let is_run = is_next && (earlier.how, earlier.step.pc) == (later.how, later.step.pc);
            let is_same = is_run || earlier.step.at == later.step.at;
            if is_run && earlier.byte.address < later.byte.address {
                *later = earlier;
            }
            is_same
        });

        let taken = self.bookmarks.all()?;
        let is_free = |series: &String| taken.iter().all(|old| !old.name.starts_with(series));
        let series = (1..)
            .map(|number| format!("origin{number}."))
            .find(is_free)
            .expect("numbers do not run out");
        let mut bookmarks = Vec::new();
        for (number, hop) in (1..).zip(&hops).take(STEPS_SHOWN) {
            let mut pid = subject.process().map(|process| process.pid);
            // A value may have been stored by another process, such as a parent before it forked.
            let is_stored = matches!(hop.how, How::Boundary(_) | How::Constant);
            if pid.is_some() && is_stored && hop.step.cr3 & pte::ADDRESS != space {
                pid = self.subject_at(hop.step.at)?.process().map(|it| it.pid);
            }
            bookmarks.push(Bookmark {
                name: format!("{series}{number}"),
                at: hop.step.at,
                pid,
                alert: false,
                note: describe_hop(hop, subject.word_size()),
            });
        }
        let names = self.bookmarks.merge(&bookmarks)?;
        bookmarks
            .iter_mut()
            .zip(names)
            .for_each(|(bookmark, name)| bookmark.name = name);
        Ok((bookmarks, hops.len().saturating_sub(STEPS_SHOWN)))
    }
}
