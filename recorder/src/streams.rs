//! The host's side of the command's standard streams, and the signals that concern a recording.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use libc::SIGPWR;
use reprise_pc::Machine;
use reprise_pc::abi::{Message, Stream};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use crate::exec::Relay;
use crate::output::{Output, Sink, Undelivered};
use crate::terminal;
use crate::waker::Waker;

const CHUNK: usize = 64 << 10;
/// How much of the end of the kernel's console is kept, to explain a crash.
const CONSOLE_TAIL: usize = 16 << 10;
/// How many messages may wait for the agent before the clients of `exec` must too.
const MAX_WAITING: usize = 16;

/// What waits to be sent to the agent.
#[derive(Default)]
struct Pending {
    stdin: VecDeque<u8>,
    stdin_ended: bool,
    /// Whole messages, which need no room.
    control: VecDeque<Vec<u8>>,
    interrupted: bool,
    power_pressed: bool,
    abandoned: bool,
}

impl Pending {
    fn has_message(&self, room: usize) -> bool {
        !self.control.is_empty()
            || if self.stdin.is_empty() {
                self.stdin_ended
            } else {
                room > 0
            }
    }
}

/// Passes [`Pending`] input from the host's threads to the recorder's.
#[derive(Default)]
struct Mailbox {
    pending: Mutex<Pending>,
    changed: Condvar,
    waker: Arc<Waker>,
}

impl Mailbox {
    fn lock(&self) -> MutexGuard<'_, Pending> {
        self.pending
            .lock()
            .expect("nothing panics while it holds the mailbox")
    }

    fn change<T>(&self, change: impl FnOnce(&mut Pending) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    /// A change that comes from outside, which the recorder must hear of.
    fn post(&self, change: impl FnOnce(&mut Pending)) {
        self.change(change);
        self.waker.wake();
    }

    /// Adds a whole message, once the agent is not far behind.
    fn queue(&self, message: Vec<u8>) {
        let is_full =
            |pending: &mut Pending| pending.control.len() >= MAX_WAITING && !pending.abandoned;
        drop(self.changed.wait_while(self.lock(), is_full));
        self.post(|pending| pending.control.push_back(message));
    }

    /// Reads a chunk ahead of the guest and no more, so that a slow guest slows the writer.
    fn fill(&self, mut input: impl Read) {
        let mut chunk = vec![0; CHUNK];
        loop {
            let length = match input.read(&mut chunk) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => return self.post(|pending| pending.stdin_ended = true),
                Ok(length) => length,
            };
            self.post(|pending| pending.stdin.extend(&chunk[..length]));
            let drained = self.changed.wait_while(self.lock(), |pending| {
                !pending.stdin.is_empty() && !pending.abandoned
            });
            if drained.expect("the mailbox is not poisoned").abandoned {
                return;
            }
        }
    }
}

/// The command's standard input, output and error, and the guest's console, as the host connects
/// them.
#[derive(Default)]
pub struct Streams {
    mailbox: Arc<Mailbox>,
    /// By [`Stream`], until the guest's first write hands them to `output`.
    sinks: [Option<Sink>; 3],
    output: Option<Output>,
    /// Which of them there are.
    has_sink: [bool; 3],
    console_tail: VecDeque<u8>,
    relay: Option<Relay>,
    /// In a dialogue, what the agent has written and the caller has yet to hear.
    kept: Option<VecDeque<(Stream, Vec<u8>)>>,
}

impl Streams {
    pub fn new(
        stdin: impl Read + Send + 'static,
        stdout: impl Write + Send + 'static,
        stderr: impl Write + Send + 'static,
    ) -> Self {
        let streams = Self::without_input(stdout, stderr);
        let mailbox = Arc::clone(&streams.mailbox);
        thread::spawn(move || mailbox.fill(stdin));
        streams
    }

    /// Standard input brings nothing, not even its end.
    pub fn without_input(
        stdout: impl Write + Send + 'static,
        stderr: impl Write + Send + 'static,
    ) -> Self {
        let mut streams = Self::default();
        streams.connect(Stream::Stdout, stdout);
        streams.connect(Stream::Stderr, stderr);
        streams
    }

    /// The streams of a [`Dialogue`](crate::Dialogue), which brings each message and takes all
    /// output itself.
    pub(crate) fn for_dialogue() -> Self {
        let mut streams = Self::default();
        streams.kept = Some(VecDeque::new());
        streams
    }

    pub(crate) fn is_dialogue(&self) -> bool {
        self.kept.is_some()
    }

    pub(crate) fn say(&self, message: Vec<u8>) {
        self.mailbox.lock().control.push_back(message);
    }

    pub(crate) fn has_output(&self) -> bool {
        self.kept.as_ref().is_some_and(|kept| !kept.is_empty())
    }

    pub(crate) fn take_output(&mut self) -> Option<(Stream, Vec<u8>)> {
        self.kept.as_mut()?.pop_front()
    }

    /// No input, and output goes nowhere.
    pub fn silent() -> Self {
        let streams = Self::default();
        streams.mailbox.lock().stdin_ended = true;
        streams
    }

    /// From now on SIGINT, SIGTERM and SIGHUP end the recording cleanly, and a second one ends the
    /// process. SIGPWR presses the guest's power button.
    pub fn watch_signals(&self) -> io::Result<()> {
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGWINCH, SIGPWR])?;
        let mailbox = Arc::clone(&self.mailbox);
        thread::spawn(move || {
            for signal in &mut signals {
                mailbox.post(|pending| match (signal, terminal::size()) {
                    (SIGWINCH, Some((rows, columns))) => {
                        pending.control.push_back(
                            [
                                &[Message::Resize as u8][..],
                                &rows.to_le_bytes(),
                                &columns.to_le_bytes(),
                            ]
                            .concat(),
                        );
                    }
                    (SIGWINCH, None) => {}
                    (SIGPWR, _) => pending.power_pressed = true,
                    _ if pending.interrupted => {
                        drop(signal_hook::low_level::emulate_default_handler(signal))
                    }
                    _ => pending.interrupted = true,
                });
            }
        });
        Ok(())
    }

    /// A way for any thread to end the recording cleanly, where signals are not ours to take.
    pub fn interrupter(&self) -> Box<dyn Fn() + Send + Sync> {
        let mailbox = Arc::clone(&self.mailbox);
        Box::new(move || mailbox.post(|pending| pending.interrupted = true))
    }

    /// Lets an [`ExecClient`](crate::ExecClient) that names `run` start commands in the guest,
    /// until this is dropped. Fails with `AddrInUse` if another recording answers to that path.
    pub fn accept_execs(&mut self, run: &Path) -> io::Result<()> {
        let mailbox = Arc::clone(&self.mailbox);
        self.relay = Some(Relay::listen(run, move |message| mailbox.queue(message))?);
        Ok(())
    }

    /// Also passes on the kernel's console.
    pub fn show_console(&mut self, to: impl Write + Send + 'static) {
        self.connect(Stream::Console, to);
    }

    fn connect(&mut self, stream: Stream, sink: impl Write + Send + 'static) {
        self.sinks[stream as usize] = Some(Box::new(sink));
        self.has_sink[stream as usize] = true;
    }

    pub(crate) fn write(&mut self, stream: Stream, bytes: &[u8]) {
        if let Some(kept) = self.kept.as_mut().filter(|_| stream != Stream::Console) {
            return kept.push_back((stream, bytes.into()));
        }
        if stream == Stream::Session {
            return self.relay.iter().for_each(|relay| relay.deliver(bytes));
        }
        if stream == Stream::Console {
            self.console_tail.extend(bytes);
            self.console_tail
                .drain(..self.console_tail.len().saturating_sub(CONSOLE_TAIL));
        }
        if !self.has_sink[stream as usize] {
            return;
        }
        let start = || {
            let mailbox = Arc::clone(&self.mailbox);
            Output::start(std::mem::take(&mut self.sinks), move |stream| {
                if stream != Stream::Console {
                    mailbox.post(|pending| {
                        pending
                            .control
                            .push_back(vec![Message::Closed as u8, stream as u8])
                    });
                }
            })
        };
        self.output.get_or_insert_with(start).push(stream, bytes);
    }

    /// Says whether no more than `bytes` of output are left to write, now or within `timeout`.
    pub(crate) fn wait_for_output(&self, bytes: usize, timeout: Duration) -> bool {
        self.output
            .as_ref()
            .is_none_or(|output| output.wait(bytes, timeout))
    }

    pub(crate) fn output_failure(&self) -> Option<Undelivered> {
        self.output.as_ref()?.failure()
    }

    pub(crate) fn last_words(&self, machine: &Machine) -> Vec<u8> {
        match machine.failure() {
            [] => self.console_tail.iter().copied().collect(),
            reason => reason.into(),
        }
    }

    pub(crate) fn has_power_press(&self) -> bool {
        self.mailbox.lock().power_pressed
    }

    pub(crate) fn take_power_press(&self) -> bool {
        std::mem::take(&mut self.mailbox.lock().power_pressed)
    }

    pub(crate) fn interrupted(&self) -> bool {
        self.mailbox.lock().interrupted
    }

    pub(crate) fn has_message(&self, room: usize) -> bool {
        self.mailbox.lock().has_message(room)
    }

    /// The next message for the agent, which is empty if there is none.
    pub(crate) fn take_message(&mut self, room: usize) -> Vec<u8> {
        self.mailbox
            .change(|pending| match pending.control.pop_front() {
                Some(message) => message,
                None if !pending.has_message(room) => Vec::new(),
                None if pending.stdin.is_empty() => {
                    pending.stdin_ended = false;
                    vec![Message::StdinEnd as u8]
                }
                None => [Message::Stdin as u8]
                    .into_iter()
                    .chain(pending.stdin.drain(..room.min(pending.stdin.len())))
                    .collect(),
            })
    }

    /// It is called for each message and signal.
    pub(crate) fn waker(&self) -> &Arc<Waker> {
        &self.mailbox.waker
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        self.mailbox.change(|pending| pending.abandoned = true);
    }
}
