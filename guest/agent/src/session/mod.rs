//! A command that the host starts beside the run's own. [`Report`] describes the conversation.
//!
//! Whatever goes wrong here ends the session, and never the run.

mod upload;

use alloc::string::ToString;
use alloc::vec::Vec;
use core::mem;

use rustix::process::Pid;

use crate::abi::{BURST, CHUNK, Report, Request, Stream};
use crate::channel::{Channel, MORE, STDIN, STDIN_END};
use crate::error::{AgentError, Context};
use crate::job::Description;
use crate::launch::{self, Child, Role};
use crate::ready::{PollSet, Ready};
use crate::reaper::Exit;
use crate::streams::{self, AgentEnds, Output};
use crate::user::User;
use upload::{Next, Upload};

/// A report's bytes follow the session's number and the report's kind.
const HEADER: usize = 5;

/// One command of `reprise exec`.
pub struct Session {
    pub id: u32,
    stage: Stage,
    streams: AgentEnds,
    /// How many more reports of output the client has room for.
    credit: u32,
    /// Whether the client waits to hear that the command has taken its input.
    must_report_room: bool,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each session")]
enum Stage {
    Uploading(Upload),
    Running(Child),
    /// With this status. Some of its output may be still to send.
    Ended(u8),
}

/// Whether a session goes on.
pub enum Progress {
    Ongoing,
    /// Processes that the command left behind, such as a restarted service, may go on writing to
    /// these.
    Over(Vec<Output>),
}

impl Session {
    pub fn new(id: u32) -> Self {
        let stage = Stage::Uploading(Upload::default());
        Self {
            id,
            stage,
            streams: AgentEnds::default(),
            credit: BURST,
            must_report_room: false,
        }
    }

    pub fn handle(
        &mut self,
        host: &mut impl Channel,
        run: &Description,
        message: &[u8],
    ) -> Result<(), AgentError> {
        match (&mut self.stage, message) {
            (Stage::Uploading(upload), &[STDIN, ref bytes @ ..]) => {
                upload.extend(bytes)?;
                self.report(host, Report::Room, &[]);
            }
            (Stage::Uploading(upload), [STDIN_END]) => {
                match mem::take(upload).complete(host, run)? {
                    Next::Want(index, next) => {
                        *upload = next;
                        self.report(host, Report::Want, &index.to_le_bytes());
                    }
                    Next::Start(job, user) => self.start(host, run, &job, &user)?,
                }
            }
            (_, [MORE]) => self.credit = BURST,
            _ => {
                self.must_report_room |= message.first() == Some(&STDIN);
                self.streams
                    .handle(message)
                    .to("carry the command's streams")?;
            }
        }
        Ok(())
    }

    pub fn watch<'a>(&'a self, watched: &mut PollSet<'a>) {
        watched.input(&self.streams.input);
        if self.credit > 0 {
            watched.outputs(&self.streams);
        }
    }

    /// Does what can be done now. `ended` are the processes that have just ended, with their
    /// statuses.
    pub fn transfer(
        &mut self,
        host: &mut impl Channel,
        ready: &Ready,
        ended: &[(Pid, Exit)],
    ) -> Progress {
        if let Stage::Running(command) = &self.stage
            && let Some(exit) = command.find_among(ended)
        {
            self.stage = Stage::Ended(exit.status());
            self.streams.note_exit();
        }
        if ready.has(self.streams.input.blocked_fd()) {
            self.streams.input.feed();
        }
        if self.streams.input.wants_more() && mem::take(&mut self.must_report_room) {
            self.report(host, Report::Room, &[]);
        }
        let is_running = matches!(self.stage, Stage::Running(_));
        for output in &mut self.streams.outputs {
            let mut is_fresh = is_running && ready.has(output.source());
            while self.credit > 0 && (mem::take(&mut is_fresh) || output.has_unsent()) {
                if let length @ 1.. = output.read(&mut host.data()[HEADER..][..CHUNK]) {
                    let kind = if output.stream == Stream::Stdout {
                        Report::Stdout
                    } else {
                        Report::Stderr
                    };
                    send(host, self.id, kind, length);
                    self.credit -= 1;
                }
            }
        }
        match self.stage {
            Stage::Ended(status) if !self.streams.outputs.iter().any(Output::has_unsent) => {
                self.report(host, Report::Exited, &[status]);
                Progress::Over(mem::take(&mut self.streams.outputs))
            }
            _ => Progress::Ongoing,
        }
    }

    pub fn fail(self, host: &mut impl Channel, error: &AgentError) {
        self.report(host, Report::Failed, error.to_string().as_bytes());
        self.kill();
    }

    pub fn kill(self) {
        if let Stage::Running(command) = self.stage {
            command.kill();
        }
    }

    fn start(
        &mut self,
        host: &mut impl Channel,
        run: &Description,
        job: &Description,
        user: &User,
    ) -> Result<(), AgentError> {
        if job.command.is_empty() {
            self.stage = Stage::Ended(0);
            return Ok(());
        }
        let (inner, outer) = streams::open(job.terminal, user).to("open the command's streams")?;
        let role = if run.has_pid_namespace() {
            Role::InContainer
        } else {
            Role::Ordinary
        };
        match launch::start(job, user, inner, role) {
            Ok(command) => {
                self.stage = Stage::Running(command);
                self.streams = outer;
                self.report(host, Report::Started, &[]);
            }
            Err(refusal) => {
                self.stage = Stage::Ended(refusal.status);
                self.report(host, Report::Stderr, refusal.message.as_bytes());
            }
        }
        Ok(())
    }

    fn report(&self, host: &mut impl Channel, kind: Report, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(CHUNK)];
        host.data()[HEADER..][..bytes.len()].copy_from_slice(bytes);
        send(host, self.id, kind, bytes.len());
    }
}

/// Sends a report whose bytes are in the window already.
fn send(host: &mut impl Channel, id: u32, kind: Report, length: usize) {
    let [a, b, c, d] = id.to_le_bytes();
    host.data()[..HEADER].copy_from_slice(&[a, b, c, d, kind as u8]);
    host.call(
        Request::Write,
        [Stream::Session as u64, (HEADER + length) as u64],
    );
}
