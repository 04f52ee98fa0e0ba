//! The log's entries. `trace.capnp` documents each field.

use std::fmt;
use std::net::SocketAddr;

/// One entry of the log: what happened, and when.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// The host's nanoseconds since the run began. It never decreases.
    pub time: u64,
    pub kind: Kind,
}

/// What an [`Event`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The answer to a device's next question.
    Input {
        source: Source,
        bytes: Vec<u8>,
    },
    /// The shim rang its alarm at this count of clock reads.
    Alarm {
        ticks: u64,
    },
    Moment(Moment),
}

/// What a device asked the host for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Source {
    #[strum(to_string = "entropy")]
    Entropy,
    #[strum(to_string = "the time of day")]
    WallClock,
    #[strum(to_string = "a message from the host")]
    Message,
}

/// The recorder stopped the guest at a point, and acted there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Moment {
    pub place: PointKind,
    /// Instructions retired if the place is [`PointKind::Retired`], and synchronous points
    /// otherwise.
    pub count: u64,
    pub mark: Mark,
    /// Always present at a landmark and at the end.
    pub proof: Option<Box<Fingerprint>>,
    pub action: Action,
    /// The Ethernet frames that the guest received with an [`Action::Advance`].
    pub packets: Vec<Vec<u8>>,
    /// For each packet, the client that it came from, if the packet shows another. It is empty if
    /// none does.
    pub peers: Vec<Option<SocketAddr>>,
}

impl Moment {
    pub const MAX_PACKETS: usize = 256;
}

/// How a replayer finds a moment. The schema calls this `Place`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointKind {
    /// By its count of retired instructions.
    Retired,
    /// At the end of the device access or HLT that has this number.
    Synchronous,
    /// At the first point after that at which an interrupt can be taken.
    Window,
    /// By a description of the whole state.
    Landmark,
}

/// The cheap part of a state's description, which every moment has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub rip: u64,
    pub flags: u32,
    pub registers: u32,
}

/// What the recorder did at a moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// The clock rose to the event's time, perhaps the agent was woken, and perhaps an interrupt
    /// came.
    Advance {
        wake: bool,
        power_button: bool,
        /// The network card that gets the moment's packets.
        card: u8,
        vector: Option<u8>,
    },
    Check,
    End(Ending),
}

/// How a run, or one part of it, ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Ending {
    Exited(u8),
    Failed,
    PoweredOff,
    Reset,
    TripleFault,
    Stuck,
    TimedOut,
    Interrupted,
    Misuse,
    Rotated,
    Cut,
    Panicked,
}

impl Ending {
    /// Whether the recorder ended the run, rather than the guest.
    pub fn is_imposed(self) -> bool {
        matches!(
            self,
            Self::TimedOut | Self::Interrupted | Self::Rotated | Self::Cut
        )
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exited(status) => return write!(f, "the command exited with status {status}"),
            Self::Failed => "the command could not be set up",
            Self::PoweredOff => "the guest powered off",
            Self::Reset => "the guest reset the machine",
            Self::TripleFault => "the guest triple-faulted",
            Self::Stuck => "the guest halted with interrupts off",
            Self::TimedOut => "the time limit was reached",
            Self::Interrupted => "the recording was interrupted",
            Self::Misuse => "the guest misused a device",
            Self::Rotated => "the recording goes on in its next part",
            Self::Panicked => "the guest's kernel panicked",
            Self::Cut => "the packed window ends",
        })
    }
}

/// The full description of a state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub registers: [u64; 16],
    pub ticks: u64,
    pub float: u64,
    pub system: u64,
    pub output: u64,
    pub memory: MemoryDigest,
    pub witnesses: Vec<(Word, u64)>,
}

impl Fingerprint {
    pub const MAX_WITNESSES: usize = 15;

    /// One hash of all RAM, registers and output, to be shown to people.
    pub fn digest(&self) -> String {
        let rest = [
            self.ticks,
            self.float,
            self.system,
            self.output,
            self.memory.sum,
            self.memory.weighted,
        ];
        let bytes: Vec<u8> = self
            .registers
            .iter()
            .chain(&rest)
            .flat_map(|word| word.to_le_bytes())
            .collect();
        format!("{:.32}", blake3::hash(&bytes).to_hex().as_str())
    }
}

/// Two sums of one term for each frame. The second weighs each term by its frame's number, so when
/// two states differ in a single page, the sums say which.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryDigest {
    pub sum: u64,
    pub weighted: u64,
}

/// Eight bytes of the machine's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Word {
    /// At a guest-physical address.
    Ram(u64),
    /// At an index into the FXSAVE image, taken as an array of words.
    Fpu(u8),
}
