//! Where a debugger stands, and whom it follows.

use std::ops::{Range, RangeInclusive};

use reprise_evidence::{Bookmark, Bookmarks};
use reprise_introspect::{Linux, Memory};
use reprise_replayer::{At, Timeline, View};

use crate::lookout::{Goal, Quest};
use crate::subject::CPU;
use crate::{Direction, Process, Result, Subject, Survey, refusal};

pub struct Session<'a> {
    pub(crate) timeline: Timeline<'a>,
    pub(crate) linux: Option<&'a Linux>,
    pub(crate) survey: &'a Survey,
    pub(crate) bookmarks: Bookmarks,
    pub(crate) subject: Subject,
    /// How many subjects there have been. A client must connect anew for each.
    pub(crate) view: u64,
    /// The subject's first and last states. No gap is between them.
    pub(crate) span: RangeInclusive<u64>,
    /// One of those states, and the thread that stopped. The replay itself may be anywhere.
    pub(crate) at: u64,
    pub(crate) thread: u32,
}

impl<'a> Session<'a> {
    /// Follows the machine from the trace's start.
    pub fn new(
        timeline: Timeline<'a>,
        linux: Option<&'a Linux>,
        survey: &'a Survey,
        bookmarks: Bookmarks,
    ) -> Result<Self> {
        let span = survey
            .stretches
            .first()
            .ok_or_else(|| refusal("none of the trace replays"))?
            .clone();
        let at = *span.start();
        let subject = Subject::Machine;
        Ok(Self {
            timeline,
            linux,
            survey,
            bookmarks,
            subject,
            view: 0,
            span,
            at,
            thread: CPU,
        })
    }

    /// Instructions retired.
    pub fn position(&self) -> u64 {
        self.at
    }

    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// Shows the machine as it is here.
    pub fn look<T>(&mut self, look: impl FnOnce(&View, Option<&Memory>) -> T) -> Result<T> {
        self.look_at(self.at, look)
    }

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

    /// The saved ones, and the findings' even if they could not be saved.
    pub fn bookmarks(&self) -> Result<Vec<Bookmark>> {
        let mut all = self.bookmarks.all()?;
        let is_new = |new: &&Bookmark| !all.iter().any(|old| old.is_like(new));
        all.extend(Vec::from_iter(
            self.survey.findings.iter().filter(is_new).cloned(),
        ));
        all.sort_by_key(|bookmark| bookmark.at);
        Ok(all)
    }

    pub(crate) fn forget(&self, name: &str) -> Result<()> {
        let is_finding = |old: &Bookmark| {
            self.survey
                .findings
                .iter()
                .any(|finding| finding.is_like(old))
        };
        if self
            .bookmarks()?
            .iter()
            .any(|old| old.name == name && is_finding(old))
        {
            return Err(refusal(format!(
                "the bookmark `{name}` is a finding, and stays"
            )));
        }
        Ok(self.bookmarks.remove(name).map(drop)?)
    }

    pub fn first_alert(&self) -> Result<Option<Bookmark>> {
        Ok(self
            .bookmarks()?
            .into_iter()
            .find(|bookmark| bookmark.alert))
    }

    /// The machine has every state. A process gives way to the subject that the bookmark is about.
    pub(crate) fn go_to_bookmark(&mut self, &Bookmark { at, pid, .. }: &Bookmark) -> Result<()> {
        self.follow(
            self.subject_of(pid.filter(|_| self.subject != Subject::Machine), at),
            at,
        )
    }

    pub fn count_of(&mut self, at: At) -> Result<u64> {
        Ok(self.timeline.count_of(at)?)
    }

    pub fn find_process(&self, wanted: &str, at: u64) -> Result<&'a Process> {
        self.survey.process(wanted, at).ok_or_else(|| match self.linux {
            Some(_) => {
                refusal(format!("no process `{wanted}` ran; `reprise analyze -a processes` lists them"))
            }
            None => {
                refusal("the guest's kernel is not understood, so only the whole machine can be followed")
            }
        })
    }

    /// The process that runs at `at`, or that the kernel works for. Without one, the machine.
    pub fn subject_at(&mut self, at: u64) -> Result<Subject> {
        self.stretch_at(at)?;
        let pid = self.look_at(at, |_, memory| Some(memory?.task()?.pid))?;
        Ok(self.subject_of(pid, at))
    }

    pub fn subject_of(&self, pid: Option<u32>, at: u64) -> Subject {
        let process = pid.and_then(|pid| self.survey.process(&pid.to_string(), at));
        process.cloned().map_or(Subject::Machine, Subject::Process)
    }

    /// Goes to the subject's last state that is not beyond `at`, or else to its first.
    pub fn follow(&mut self, subject: Subject, at: u64) -> Result<()> {
        let old = (
            std::mem::replace(&mut self.subject, subject),
            self.span.clone(),
        );
        let entered = self.enter(at, self.subject == old.0);
        match entered {
            Ok(()) => self.view += u64::from(self.subject != old.0),
            Err(_) => (self.subject, self.span) = old,
        }
        entered
    }

    pub fn go_to(&mut self, at: u64) -> Result<()> {
        self.follow(self.subject.clone(), at)
    }

    fn enter(&mut self, at: u64, is_known: bool) -> Result<()> {
        match self.subject.process() {
            None => self.span = self.stretch_at(at)?,
            Some(&Process { first, until, .. }) if !is_known => {
                let whole = first.max(*self.stretch_at(until)?.start())..until;
                let ends = self
                    .nearest(whole.clone(), Direction::Forward)?
                    .zip(self.nearest(whole, Direction::Backward)?);
                let (first, last) =
                    ends.ok_or_else(|| refusal(format!("{} ran no instruction", self.subject)))?;
                self.span = first..=last;
            }
            Some(_) => {}
        }
        let (first, last) = self.span.clone().into_inner();
        let at = self.nearest(first..at.clamp(first, last), Direction::Backward)?;
        self.land(at.unwrap_or(first), None)
    }

    pub(crate) fn stretch_at(&self, at: u64) -> Result<RangeInclusive<u64>> {
        let all = &self.survey.stretches;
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
                refusal(format!(
                    "instruction {at} is not in the replay, which has {spans}{more}"
                ))
            })
    }

    /// The subject's first state from one end of `span` to the other, both included.
    pub(crate) fn nearest(
        &mut self,
        span: Range<u64>,
        direction: Direction,
    ) -> Result<Option<u64>> {
        let (from, goal) = match direction {
            Direction::Forward => (span.start, Goal::Return),
            Direction::Backward => (span.end, Goal::Step(&|_, _| true)),
        };
        if self.running_at(from)?.is_some() {
            return Ok(Some(from));
        }
        Ok(self
            .search(
                span,
                direction,
                Quest {
                    goal,
                    ..Quest::default()
                },
                &mut || false,
            )?
            .map(|hit| hit.before))
    }

    pub(crate) fn running_at(&mut self, at: u64) -> Result<Option<u32>> {
        let subject = self.subject.clone();
        let linux = self.linux;
        self.look_at(at, |view, _| subject.running(linux, view))
    }

    /// `thread` is the one to blame, which may be waiting in the kernel while another runs.
    pub(crate) fn land(&mut self, at: u64, thread: Option<u32>) -> Result<()> {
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
