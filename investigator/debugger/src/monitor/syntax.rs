//! The monitor commands, as they are typed.

use iced_x86::Register;
use reprise_pc::VirtAddr;

use crate::Watchpoint;

#[derive(clap::Parser)]
#[command(multicall = true, help_template = "{subcommands}")]
#[command(disable_help_flag = true, color = clap::ColorChoice::Never)]
pub(super) enum Command {
    /// Show the current position
    Where,
    /// Continue backwards, to the debugger's breakpoints or to the given ones
    Reverse {
        /// A breakpoint's ADDRESS, or a watchpoint as write:, read: or access:ADDRESS,LENGTH
        #[arg(value_parser = stop_argument)]
        stops: Vec<StopArgument>,
    },
    /// Step back by one instruction
    Back,
    /// Step back, over a call
    BackOver,
    /// Go back to the last time that this address was executed
    BackTo {
        #[arg(value_parser = number)]
        address: u64,
    },
    /// Go back to the call of the current function
    Caller,
    /// Go back to the last write of a register (rax), an address (0x1234) or a stack slot
    /// (rsp+0x10)
    LastWrite(Location),
    /// Trace a register or an address to its origin, and leave a bookmark at each copy
    Origin(Location),
    /// Run forwards until user code runs
    User,
    /// Go to the first instruction
    Start,
    /// Go to the last instruction
    End,
    /// Go to the first alert, or else to the instruction that kills the process
    Fault,
    /// Go to a count of instructions, a time such as 90s, or a bookmark
    Goto { place: String },
    /// Give this position a name
    Bookmark {
        name: String,
        #[arg(allow_hyphen_values = true)]
        note: Vec<String>,
    },
    /// List the bookmarks, including those for findings
    Bookmarks,
    /// Remove a bookmark
    Forget { name: String },
    /// List the processes that can be followed
    Processes,
    /// Follow another process
    Process {
        #[arg(value_name = "PID|NAME")]
        process: String,
    },
    /// Follow the whole machine
    Machine,
    /// Make the next step or continue stop at once, so that the debugger refreshes its view
    Stay,
}

#[derive(clap::Args)]
pub(super) struct Location {
    #[arg(value_parser = operand)]
    pub place: Operand,
    /// The length of the memory, in bytes [default: a word]
    #[arg(value_parser = length)]
    pub length: Option<u64>,
}

/// A register, or an address in memory.
#[derive(Clone, Copy)]
pub(super) enum Operand {
    Register(Register),
    /// An optional base register, and a displacement.
    Memory(Option<Register>, u64),
}

/// A breakpoint or watchpoint that is given to `reverse`.
#[derive(Clone, Copy)]
pub(super) enum StopArgument {
    Break(VirtAddr),
    Watch(Watchpoint),
}

fn number(text: &str) -> Result<u64, String> {
    let text = text.to_ascii_lowercase();
    let number = text
        .strip_prefix("0x")
        .map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
    number.map_err(|_| "give a number, with 0x before it if it is hexadecimal".into())
}

fn length(text: &str) -> Result<u64, String> {
    Some(number(text)?)
        .filter(|length| (1..=Watchpoint::LONGEST).contains(length))
        .ok_or("give a length from 1 byte to 1 MiB".into())
}

fn register(text: &str) -> Option<Register> {
    let name = text.trim_start_matches('$').to_ascii_uppercase();
    let is_named = |register: &Register| format!("{register:?}") == name;
    match &*name {
        "PC" => Some(Register::RIP),
        "SP" => Some(Register::RSP),
        _ => Register::values()
            .filter(|register| {
                let is_vector = register.is_xmm() || register.is_ymm();
                register.is_gpr() || register.is_ip() || is_vector && register.number() < 16
            })
            .find(is_named),
    }
}

fn operand(text: &str) -> Result<Operand, String> {
    let relative = |at: usize| {
        let base = register(&text[..at]).filter(|base| base.is_gpr())?;
        let distance = number(&text[at + 1..]).ok()?;
        Some(Operand::Memory(
            Some(base),
            if text[at..].starts_with('-') {
                distance.wrapping_neg()
            } else {
                distance
            },
        ))
    };
    let absolute = || Some(Operand::Memory(None, number(text).ok()?));
    let operand = text.find(['+', '-']).map_or_else(
        || register(text).map(Operand::Register).or_else(absolute),
        relative,
    );
    operand.ok_or(
        "give a general or vector register, an address such as 0x1234, or one such as rsp+0x10"
            .into(),
    )
}

fn stop_argument(text: &str) -> Result<StopArgument, String> {
    let Some((kind, span)) = text.split_once(':') else {
        return Ok(StopArgument::Break(VirtAddr(number(text)?)));
    };
    let (reads, writes) = match kind {
        "read" => (true, false),
        "write" => (false, true),
        "access" => (true, true),
        _ => return Err("a watchpoint must start with read:, write: or access:".into()),
    };
    let (address, bytes) = span.split_once(',').unwrap_or((span, "1"));
    Ok(StopArgument::Watch(Watchpoint {
        address: VirtAddr(number(address)?),
        length: length(bytes)?,
        reads,
        writes,
    }))
}
