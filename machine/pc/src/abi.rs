//! What the guest's agent and the channel device agree on. The agent compiles this file too.
//!
//! The agent fills in the words at the start of a window of reserved RAM, and writes a [`Request`]
//! to the doorbell port as one byte. When that instruction completes, the result is in the window.
//! To wake an agent that waits for a [`Message`], the host sends a byte to the second serial port.

pub const DOORBELL: u16 = 0x510;
pub const WINDOW: u64 = 1 << 20;
pub const WINDOW_SIZE: usize = 1 << 20;

/// Offsets of 64-bit words in the window.
pub const ARGUMENTS: [usize; 2] = [0, 8];
pub const RESULT: usize = 16;
/// The offset of the bytes that a request carries or returns.
pub const DATA: usize = 4096;
pub const DATA_SIZE: usize = WINDOW_SIZE - DATA;

/// The result of a request that made no sense.
pub const REFUSED: u64 = u64::MAX;
/// The first argument of [`Request::Read`] that means the job's description.
pub const JOB: u64 = u64::MAX;

/// Unless said otherwise, the result is the number of bytes returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Request {
    /// The guest has booted. It is stored as a snapshot here, and every run goes on from here.
    Ready = 1,
    /// Returns 64 fresh random bytes.
    Entropy,
    /// Returns the nanoseconds since 1970, in 8 bytes.
    WallClock,
    /// `(index, offset)`: returns as much of one of the run's archives as fits, or of [`JOB`].
    Read,
    /// `(stream, length)`: carries output for a [`Stream`].
    Write,
    /// `(room)`: returns a [`Message`] with at most `room` bytes of standard input, or nothing.
    /// Only after nothing was returned does the host wake the agent.
    Receive,
    /// `(status, signal)`: ends the run. The signal is the one that killed the command, or 0.
    Exit,
    /// `(length)`: ends the run because the agent could not set the command up. Carries the reason.
    Fail,
}

/// One of the guest's streams of output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Stream {
    /// The kernel's console, which comes from the first serial port and not from the agent.
    Console = 0,
    Stdout = 1,
    Stderr = 2,
    /// What the agent has to say of the commands that `exec` runs.
    Session = 3,
}

/// The first byte of a message from the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Message {
    /// The bytes that follow are standard input.
    Stdin = 1,
    StdinEnd,
    /// The terminal's rows and columns follow, in two little-endian bytes each.
    Resize,
    /// Nobody reads the [`Stream`] in the next byte any more.
    Closed,
    /// A session's number follows, in four little-endian bytes, and then a message for that
    /// session.
    Session,
    /// The rest are only for a session. This one is its first.
    Open,
    /// The session may send [`BURST`] more reports of output.
    More,
    /// The session's client has gone.
    Hangup,
}

/// The most bytes that follow a session's [`Message`] or [`Report`].
pub const CHUNK: usize = 32 << 10;
/// How many reports of output a session sends before it waits for [`Message::More`].
pub const BURST: u32 = 4;

/// What the agent says of a session: a command that is started beside the run's own. Each write to
/// [`Stream::Session`] is the session's number, one of these, and the bytes that go with it.
///
/// A session's standard input comes in parts, each closed by [`Message::StdinEnd`]: the job's
/// description, the archives that the agent wants, and last the command's own input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Report {
    /// The last [`Message::Stdin`] is dealt with, and another may come.
    Room = 1,
    /// The next part is to be the archive whose number follows, in four little-endian bytes.
    Want,
    /// The next part is the command's input.
    Started,
    Stdout,
    Stderr,
    /// The status follows, and the session is over.
    Exited,
    /// The reason follows, and the session is over.
    Failed,
}
