//! Requests, and which of them each thread works for.
//!
//! A [`Request`] is what a client sends to a server of the guest between two replies. A thread works
//! for it from when it reads it. Children inherit that work, and the bytes that a thread writes to a
//! pipe, a Unix socket or the loopback carry it to their reader. Between the threads of one process
//! it passes by [inference](worker), and where that is ambiguous it is [`Work::Unknown`].

mod action;
mod marks;
mod queues;
mod recent;
mod request;
mod sessions;
mod text;
mod threads;
mod transfer;
mod worker;

use std::rc::Rc;

use action::Action;
pub(super) use recent::Recent;
pub use request::{Job, Request, Work};
use sessions::SERVER;
pub use text::Arrival;
use text::TEXT_SHOWN;
use threads::Threads;
use transfer::{Channels, Transfer};

use super::openssl::{OpenSsl, PlainText};
use super::{Delivery, Tracker};
use crate::structures::{Structure, TaskStruct};
use crate::syscalls::Io;
use crate::{Abi, Event, Guest, Life, Memory, Result, Subscriptions, SystemCall, Task};

/// Ties the work of a guest's threads to the requests that cause it.
///
/// Show [`Requests::observe`] each event, and [`Requests::deliver`] each delivery of a [`Tracker`].
/// What it cannot read of the kernel's memory becomes that tracker's [fault](Tracker::take_fault).
#[derive(Default)]
pub struct Requests {
    channels: Channels,
    threads: Threads,
    openssl: OpenSsl,
    /// The work of the thread that last began to connect or to send.
    last_sender: Work,
}

/// What an event has brought about.
#[derive(Default)]
#[must_use]
#[non_exhaustive]
pub struct Observed {
    /// Whether [`Requests::subscriptions`] has changed, so that the pass must resubscribe.
    pub must_resubscribe: bool,
    /// A buffer that OpenSSL has just filled for the running thread.
    pub decrypted: Option<Decrypted>,
    /// A buffer that the running thread has just given to `SSL_write` or `SSL_write_ex`.
    pub to_encrypt: Option<PlainText>,
}

/// Plain text that `SSL_read` or `SSL_read_ex` has just returned.
pub struct Decrypted {
    pub buffer: PlainText,
    /// The request that it is part of. There is none if the reader is the client, or if the client
    /// works for another request.
    pub request: Option<Rc<Request>>,
    /// Of its first byte in that request's text.
    pub offset: u64,
}

impl Requests {
    /// What [`Requests::observe`] must be shown. The tracker has subscriptions of its own.
    pub fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            system_calls: true,
            lives: true,
            addresses: self.openssl.addresses().collect(),
            ..Subscriptions::default()
        }
    }

    /// The same, together with what the tracker must be shown.
    pub fn subscriptions_with(&self, tracker: &Tracker) -> Subscriptions {
        let mut wanted = self.subscriptions();
        wanted.packets = true;
        wanted.addresses.extend(tracker.subscriptions().addresses);
        wanted
    }

    /// Call it as the replay begins, or goes on after a gap.
    pub fn start(&mut self, guest: &Guest) {
        *self = Self::default();
        self.threads.has_agent_waited = guest.at > 0;
    }

    /// Whom a thread works for.
    pub fn work(&self, tid: u32) -> &Work {
        self.threads.work(tid).unwrap_or(&Work::None)
    }

    /// The request that a thread works for, if there is one and it is known.
    pub fn of_thread(&self, tid: u32) -> Option<&Rc<Request>> {
        self.work(tid).request()
    }

    /// The command of `reprise exec` that a thread works for, directly or through its request.
    pub fn job_of(&self, tid: u32) -> Option<Job> {
        self.work(tid).job()
    }

    /// A connection's latest request. An outward connection has none, and nor has one of the
    /// loopback whose client works for another request.
    pub fn of_session(&self, session: u64) -> Option<&Rc<Request>> {
        self.channels.sessions.latest(session)
    }

    /// Takes what the tracker delivers. A local request has text only if the deliveries of the
    /// loopback do, as those of [`Tracker::carry`].
    pub fn deliver(&mut self, delivery: &Delivery) {
        // Other threads may have sent since this one's call began.
        let own = delivery.tid.and_then(|tid| self.threads.sending(tid));
        let sender = own.unwrap_or(&self.last_sender);
        self.channels.sessions.deliver(delivery, sender);
    }

    /// Takes any event.
    pub fn observe(&mut self, event: &Event, guest: &Guest, tracker: &Tracker) -> Observed {
        let Some(memory) = &guest.memory() else {
            return Observed::default();
        };
        let mut observed = Observed::default();
        let outcome = match *event {
            Event::SystemCallEntry(call) => self.enter(call, guest, memory, tracker),
            Event::SystemCall(call) => self.leave(call, guest, memory, tracker),
            Event::Life(life) => life.and_then(|life| self.live(life, guest, memory)),
            Event::Address(address) => {
                match self.openssl.reach(address, guest) {
                    Some(buffer) if buffer.is_outgoing => {
                        if buffer.side == SERVER {
                            self.encrypt(&buffer);
                        }
                        observed.to_encrypt = Some(buffer);
                    }
                    Some(buffer) => observed.decrypted = Some(self.decrypt(buffer, guest, tracker)),
                    None => {}
                }
                Ok(())
            }
            _ => Ok(()),
        };
        tracker.note_fault(guest.at, outcome);
        observed.must_resubscribe = self.openssl.take_changed();
        observed
    }

    fn live(&mut self, life: &Life, guest: &Guest, memory: &Memory) -> Result<()> {
        let task = memory.current()?.describe()?;
        match *life {
            Life::Fork { child } => {
                let child = TaskStruct::at(memory, child).describe()?;
                self.threads.fork(&task, &child, guest.at);
                self.openssl.fork(&task, &child);
            }
            Life::Exec => {
                self.threads.exec(&task);
                self.openssl.forget(&task, true);
            }
            Life::Exit { last, .. } => {
                self.threads.exit(&task, last);
                self.openssl.forget(&task, last);
            }
            _ => {}
        }
        Ok(())
    }

    fn enter(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        memory: &Memory,
        tracker: &Tracker,
    ) -> Result<()> {
        let Some(task) = &call.task else {
            return Ok(());
        };
        let action = Action::of(call, guest);
        // The agent carries the output of all, and works for none.
        if task.pid == Task::AGENT_PID {
            self.threads.has_agent_waited |= matches!(action, Some(Action::Wait(_)));
            return Ok(());
        }
        self.threads.enter_goroutine(task, guest);
        let Some((action, worker)) = action.and_then(|it| Some((it, self.threads.worker(task)?)))
        else {
            return Ok(());
        };
        let mut transfer = Transfer {
            channels: &mut self.channels,
            worker,
            call,
            guest,
            memory,
            tracker,
            encrypted: None,
        };
        match action {
            Action::Read(read) => {
                if transfer.worker.process.is_go.is_none() && transfer.is_socket(read.fd)? {
                    transfer.worker.recognize_go(guest);
                }
            }
            Action::Write { fd } => transfer.begin_write(fd)?,
            Action::Relay { from, to } => {
                transfer.read(from, 1, true)?;
                transfer.begin_write(to)?;
            }
            Action::FutexWait { address } => {
                transfer.worker.begin_futex_wait(address, guest.time());
            }
            Action::FutexWake { address } => transfer.worker.wake_futex(address),
            Action::Connect | Action::Accept | Action::Wait(_) | Action::Reap => {}
        }
        if let Action::Write { .. } | Action::Relay { .. } | Action::Connect = action {
            self.last_sender = transfer.worker.work().clone();
            transfer.worker.thread.sending = Some(self.last_sender.clone());
        }
        Ok(())
    }

    fn leave(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        memory: &Memory,
        tracker: &Tracker,
    ) -> Result<()> {
        let Some(task) = call.task.as_ref().filter(|it| it.pid != Task::AGENT_PID) else {
            return Ok(());
        };
        let Some((action, worker)) =
            Action::of(call, guest).and_then(|it| Some((it, self.threads.worker(task)?)))
        else {
            return Ok(());
        };
        let mut transfer = Transfer {
            channels: &mut self.channels,
            worker,
            call,
            guest,
            memory,
            tracker,
            encrypted: None,
        };
        transfer.worker.thread.sending = None;
        // A call that has no result may not be the running thread's, and moved nothing that counts.
        let length = moved(call, guest);
        if let Action::Write { .. } | Action::Relay { .. } = action {
            transfer.end_write(length);
        }
        match action {
            Action::Read(read) | Action::Relay { from: read, .. } if length > 0 => {
                transfer.read(read, length, false)?;
            }
            Action::Accept => {
                if let Some(fd) = call.result.and_then(|fd| fd.try_into().ok()) {
                    transfer.accepted(fd)?;
                }
            }
            Action::Wait(wait) => transfer.worker.waited(wait),
            Action::FutexWait { .. } => {
                transfer.worker.end_futex_wait(call.result, guest.time());
            }
            _ => {}
        }
        let encrypted = transfer.encrypted.filter(|_| call.abi == Abi::X86_64);
        if let (Action::Reap, Some(child @ 1..)) = (action, call.result) {
            self.threads.reap(task, child as u32);
        }
        self.threads.leave_goroutine(task);
        encrypted.map_or(Ok(()), |end| self.openssl.note_read(task, end, memory))
    }

    /// The server of a connection is about to encrypt a reply.
    fn encrypt(&mut self, buffer: &PlainText) {
        let sessions = &mut self.channels.sessions;
        if let Some(mut worker) = self.threads.worker(&buffer.task) {
            worker.reply(sessions.answer(buffer.session));
        }
        sessions.encrypt(buffer.session);
    }

    fn decrypt(&mut self, buffer: PlainText, guest: &Guest, tracker: &Tracker) -> Decrypted {
        let length = buffer.range.end.0 - buffer.range.start.0;
        let served = tracker
            .of_socket(&buffer.socket)
            .map(|(connection, side)| self.channels.sessions.orient(connection, side, None))
            .filter(|(connection, side)| connection.session == buffer.session && *side == SERVER);
        let is_served = served.is_some();
        let request = served.and_then(|(connection, _)| {
            let mut text = vec![0; length.min(TEXT_SHOWN as u64) as usize];
            let known = guest.read_user(buffer.range.start, &mut text);
            self.channels
                .sessions
                .decrypt(&connection, &text[..known], length)
        });
        // Where the client works for another request, that is the question.
        if is_served && let Some(mut worker) = self.threads.worker(&buffer.task) {
            let sessions = &mut self.channels.sessions;
            worker.read(sessions.question(buffer.session), true);
            let question = sessions.await_reply(buffer.session);
            worker.process.note_unanswered(question);
        }
        if let Some(request) = &request {
            request.text.arrive(Arrival {
                at: guest.at,
                task: buffer.task.clone(),
                socket: Some(buffer.socket.clone()),
                is_decrypted: true,
                buffers: Vec::from_iter(Some(buffer.range.start.0..buffer.range.end.0)),
                length,
                peeks: false,
            });
        }
        Decrypted {
            offset: request.as_ref().map_or(0, |it| it.length() - length),
            request,
            buffer,
        }
    }
}

/// How many bytes a call that reads or writes has moved.
fn moved(call: &SystemCall, guest: &Guest) -> u64 {
    match Io::batch(call, guest) {
        Some(messages) => messages.map(|(_, length)| length).sum(),
        None => call.result.unwrap_or(0).max(0) as u64,
    }
}
