//! A debugger's position in a replay, and the subject that it follows.
//!
//! The session holds only a position and a thread. To look at the machine it seeks the [`Timeline`]
//! to that position, so searches are free to leave the replay anywhere. This file has the position
//! and the bookmarks. `search` finds the next event in either direction, `moves` builds stepping
//! and continuing on that, `inspect` reads threads and memory, and `origin` traces values.

mod inspect;
mod moves;
mod origin;
mod search;

use std::ops::{Range, RangeInclusive};

pub(crate) use inspect::ThreadRegisters;
use reprise_evidence::{Bookmark, Bookmarks};
use reprise_introspect::{Linux, Memory};
use reprise_replayer::{At, Timeline, View};
use tracing::debug;

use crate::finder::{Query, Target};
use crate::subject::MACHINE_THREAD;
use crate::{Direction, Overview, Process, Result, Subject, request_error};

/// A debugger's state: one position in a replay, and the subject that is followed.
pub struct Session<'a> {
    pub(crate) timeline: Timeline<'a>,
    pub(crate) linux: Option<&'a Linux>,
    pub(crate) overview: &'a Overview,
    pub(crate) bookmarks: Bookmarks,
    pub(crate) subject: Subject,
    /// Goes up by one at each change of subject. A client must connect again after each, since its
    /// registers and symbols change.
    pub(crate) subject_number: u64,
    /// The positions of the subject's first and last states. No gap lies between them.
    pub(crate) span: RangeInclusive<u64>,
    /// The current position, which is always one of the subject's states.
    pub(crate) at: u64,
    /// The thread that stopped there.
    pub(crate) thread: u32,
}

impl<'a> Session<'a> {
    /// Begins at the trace's start, following the machine.
    pub fn new(
        timeline: Timeline<'a>,
        linux: Option<&'a Linux>,
        overview: &'a Overview,
        bookmarks: Bookmarks,
    ) -> Result<Self> {
        let span = overview
            .stretches
            .first()
            .ok_or_else(|| request_error("no part of the trace replays"))?
            .clone();
        let at = *span.start();
        let subject = Subject::Machine;
        Ok(Self {
            timeline,
            linux,
            overview,
            bookmarks,
            subject,
            subject_number: 0,
            span,
            at,
            thread: MACHINE_THREAD,
        })
    }

    /// The number of instructions retired so far.
    pub fn position(&self) -> u64 {
        self.at
    }

    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// Calls `look` with the machine as it is at the current position. It also gets the kernel's
    /// view of memory, if the kernel is understood.
    pub fn look<T>(&mut self, look: impl FnOnce(&View, Option<&Memory>) -> T) -> Result<T> {
        self.look_at(self.at, look)
    }

    /// Like [`look`](Self::look), at another position. The session does not move.
    pub(crate) fn look_at<T>(
        &mut self,
        at: u64,
        look: impl FnOnce(&View, Option<&Memory>) -> T,
    ) -> Result<T> {
        let linux = self.linux;
        let stretch = self.timeline.seek(at)?;
        let memory = |view: &View| {
            look(
                view,
                linux
                    .map(|linux| Memory::new(linux, view.ram, view.disk))
                    .as_ref(),
            )
        };
        Ok(stretch.show(&mut (), |_, view| memory(view))?)
    }

    /// The saved bookmarks, and those of the findings even if they could not be saved.
    pub fn bookmarks(&self) -> Result<Vec<Bookmark>> {
        let mut all = self.bookmarks.all()?;
        let is_new = |new: &&Bookmark| !all.iter().any(|old| old.is_like(new));
        all.extend(Vec::from_iter(
            self.overview.findings.iter().filter(is_new).cloned(),
        ));
        all.sort_by_key(|bookmark| bookmark.at);
        Ok(all)
    }

    /// Removes a bookmark, unless it is a finding's.
    pub(crate) fn forget(&self, name: &str) -> Result<()> {
        let is_finding = |old: &Bookmark| {
            self.overview
                .findings
                .iter()
                .any(|finding| finding.is_like(old))
        };
        if self
            .bookmarks()?
            .iter()
            .any(|old| old.name == name && is_finding(old))
        {
            return Err(request_error(format!(
                "the bookmark `{name}` marks a finding, and cannot be removed"
            )));
        }
        Ok(self.bookmarks.remove(name).map(drop)?)
    }

    /// The earliest bookmark that is an alert.
    pub fn first_alert(&self) -> Result<Option<Bookmark>> {
        Ok(self
            .bookmarks()?
            .into_iter()
            .find(|bookmark| bookmark.alert))
    }

    /// Goes to a bookmark. A session that follows a process switches to the subject that the
    /// bookmark is about. One that follows the machine keeps to it.
    pub(crate) fn go_to_bookmark(&mut self, &Bookmark { at, pid, .. }: &Bookmark) -> Result<()> {
        self.follow(
            self.subject_of(pid.filter(|_| self.subject != Subject::Machine), at),
            at,
        )
    }

    /// Converts a time, or a count of instructions, to a position.
    pub fn count_of(&mut self, at: At) -> Result<u64> {
        Ok(self.timeline.count_of(at)?)
    }

    /// Like [`Overview::process`], with an error for the user if there is none.
    pub fn find_process(&self, wanted: &str, at: u64) -> Result<&'a Process> {
        let why = match self.linux {
            Some(_) => {
                format!("no process `{wanted}` ran; `reprise analyze -a processes` lists them")
            }
            None => {
                "Reprise cannot read this kernel's data structures, so only the whole machine can \
                 be followed"
                    .into()
            }
        };
        self.overview
            .process(wanted, at)
            .ok_or_else(|| request_error(why))
    }

    /// The process that runs at `at`, in user mode or in the kernel. Without one, the machine.
    pub fn subject_at(&mut self, at: u64) -> Result<Subject> {
        self.stretch_at(at)?;
        let pid = self.look_at(at, |_, memory| Some(memory?.task()?.pid))?;
        Ok(self.subject_of(pid, at))
    }

    /// The process that has this ID at the position `at`. Without one, the machine.
    pub fn subject_of(&self, pid: Option<u32>, at: u64) -> Subject {
        let process = pid.and_then(|pid| self.overview.process(&pid.to_string(), at));
        process.cloned().map_or(Subject::Machine, Subject::Process)
    }

    /// Follows `subject`, from its last state that is not beyond `at`, or else from its first.
    /// After an error the session is unchanged.
    pub fn follow(&mut self, subject: Subject, at: u64) -> Result<()> {
        debug!(
            pid = subject.process().map(|process| process.pid),
            at, "following a subject"
        );
        let old_subject = std::mem::replace(&mut self.subject, subject);
        let old_span = self.span.clone();
        let is_same = self.subject == old_subject;
        let entered = self.enter(at, is_same);
        match entered {
            Ok(()) => self.subject_number += u64::from(!is_same),
            Err(_) => {
                self.subject = old_subject;
                self.span = old_span;
            }
        }
        entered
    }

    /// Goes to the subject's last state that is not beyond `at`, or else to its first.
    pub fn go_to(&mut self, at: u64) -> Result<()> {
        self.follow(self.subject.clone(), at)
    }

    /// Finds the subject's span, unless `has_span`, and then moves to its state nearest to `at`.
    fn enter(&mut self, at: u64, has_span: bool) -> Result<()> {
        match self.subject.process() {
            None => self.span = self.stretch_at(at)?,
            Some(&Process { first, until, .. }) if !has_span => {
                let whole = first.max(*self.stretch_at(until)?.start())..until;
                let ends = self
                    .nearest_state(whole.clone(), Direction::Forward)?
                    .zip(self.nearest_state(whole, Direction::Backward)?);
                let (first, last) = ends
                    .ok_or_else(|| request_error(format!("{} ran no instruction", self.subject)))?;
                self.span = first..=last;
            }
            Some(_) => {}
        }
        let (first, last) = self.span.clone().into_inner();
        let at = self.nearest_state(first..at.clamp(first, last), Direction::Backward)?;
        self.move_to(at.unwrap_or(first), None)
    }

    /// The stretch of the replay that holds this position, or an error that lists the stretches.
    pub(crate) fn stretch_at(&self, at: u64) -> Result<RangeInclusive<u64>> {
        let all = &self.overview.stretches;
        all.iter()
            .find(|stretch| stretch.contains(&at))
            .cloned()
            .ok_or_else(|| {
                let spans = all
                    .iter()
                    .take(4)
                    .map(|span| format!("{} to {}", span.start(), span.end()));
                let spans = Vec::from_iter(spans).join(", ");
                let more = if all.len() > 4 { ", ..." } else { "" };
                request_error(format!(
                    "instruction {at} is not in the replay, which has {spans}{more}"
                ))
            })
    }

    /// Finds the subject's first state in `span` going forwards, or its last going backwards. Both
    /// ends of `span` are included.
    pub(crate) fn nearest_state(
        &mut self,
        span: Range<u64>,
        direction: Direction,
    ) -> Result<Option<u64>> {
        let (from, target) = match direction {
            Direction::Forward => (span.start, Target::Return),
            Direction::Backward => (span.end, Target::Step(&|_, _| true)),
        };
        if self.running_at(from)?.is_some() {
            return Ok(Some(from));
        }
        let query = Query {
            target,
            ..Query::default()
        };
        let hit = self.search(span, direction, query, &mut || false)?;
        Ok(hit.map(|hit| hit.before))
    }

    /// The thread that is about to run at this position, if the state belongs to the subject.
    pub(crate) fn running_at(&mut self, at: u64) -> Result<Option<u32>> {
        let subject = self.subject.clone();
        let linux = self.linux;
        self.look_at(at, |view, _| subject.running(linux, view))
    }

    /// Sets the position. `thread` is the one that caused the stop, which may be waiting in the
    /// kernel while another runs.
    pub(crate) fn move_to(&mut self, at: u64, thread: Option<u32>) -> Result<()> {
        self.thread = self.running_at(at)?.unwrap_or(self.thread);
        self.at = at;
        if let Some(thread) = thread.filter(|&thread| thread != self.thread)
            && self.threads()?.iter().any(|&(tid, _)| tid == thread)
        {
            self.thread = thread;
        }
        Ok(())
    }
}
