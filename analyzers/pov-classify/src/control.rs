//! Signs that a program has lost control: returns that match no call, code on the stack, and
//! faults.

use std::collections::BTreeMap;

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use reprise_pass::bits::gpr::RSP;
use reprise_pass::structures::TaskStruct;
use reprise_pass::{
    Abi, Executed, Fault, Finding, Guest, Severity, Signal, StrayReturn, SystemCall, VirtAddr,
    limit,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::site::{Code, Site};

limit!(
    static PLACES = "control-sites", 1 << 16,
    "instructions that return astray or begin code on a stack", "any others are not reported",
);

/// Of each instruction's warnings. The rest are counted.
const WARNINGS_SHOWN: u64 = 32;
const RETURNS_CACHED: usize = 1 << 16;
/// How many words of a stack are sampled for return addresses, and how many of those tell callers
/// apart.
const STACK_SAMPLE: u64 = 64;
const CALLERS_SAMPLE: usize = 4;
const LONGEST_CALL: usize = 8;
/// The usual limit on a stack.
const STACK_SIZE: u64 = 8 << 20;
/// What a signal's handler returns to, in 64-bit and in 32-bit programs.
const RESTORERS: [&[u8]; 4] = [
    b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05",
    b"\xb8\x0f\0\0\0\x0f\x05",
    b"\x58\xb8\x77\0\0\0\xcd\x80",
    b"\xb8\xad\0\0\0\xcd\x80",
];

/// The contest counted the first three.
const FAULTS: [&str; 7] = [
    "SIGSEGV", "SIGILL", "SIGBUS", "SIGFPE", "SIGTRAP", "SIGABRT", "SIGSYS",
];

/// A kind of warning, a program, and the name or else the first bytes of an instruction.
type Place = (&'static str, String, String);

struct Tally {
    first: Site,
    shown: u64,
    repeats: u64,
}

/// What has been reported.
#[derive(Default)]
pub struct Control {
    tallies: BTreeMap<Place, Tally>,
    /// By program, instruction and target.
    returns: FxHashMap<(String, VirtAddr, VirtAddr), Place>,
    /// The processes that have run code on their stacks.
    stacks: FxHashSet<u32>,
}

impl Control {
    /// The ledger is `exact` only for a program that never forks, since a copied stack has no
    /// entries.
    pub fn stray_return(
        &mut self,
        step: &Executed,
        stray: StrayReturn,
        exact: bool,
        guest: &Guest,
    ) -> Option<Finding> {
        let target = VirtAddr(guest.cpu.rip);
        let expected = stray.expected.filter(|_| exact);
        let is_innocent = || {
            expected.is_none()
                && (follows_call(target, step.bitness, guest) || ends_handler(target, guest))
        };
        if is_innocent() {
            return None;
        }
        let key = (
            guest.task().map(|task| task.comm).unwrap_or_default(),
            step.pc(),
            target,
        );
        if let Some(tally) = self
            .returns
            .get(&key)
            .and_then(|place| self.tallies.get_mut(place))
        {
            tally.repeats += 1;
            return None;
        }
        let site = Site::new(guest.at - 1, step.pc(), guest);
        let place = place("stray-return", &site, guest);
        if self.returns.len() == RETURNS_CACHED {
            self.returns.clear();
        }
        self.returns.insert(key, place.clone());
        if !self.is_shown(place, &site) {
            return None;
        }
        let why = match expected {
            Some(expected) => format!("and not to {}", Code::at(expected, guest)),
            None => "which follows no call".into(),
        };
        let message = format!(
            "{} returns to {}, {why}",
            site.code,
            Code::at(target, guest)
        );
        let finding = site.finding("stray-return", Severity::Warning, message);
        Some(
            finding
                .with("target", target.0)
                .with("expected", expected.map(|address| address.0)),
        )
    }

    /// Once for each process.
    pub fn runs_stack(&mut self, address: VirtAddr, guest: &Guest) -> Option<Finding> {
        if !self.stacks.insert(guest.task()?.pid) {
            return None;
        }
        let site = Site::new(guest.at, address, guest);
        let message = format!("it runs code on its stack, at {:#x}", address.0);
        self.is_shown(place("outside-code", &site, guest), &site)
            .then(|| site.finding("outside-code", Severity::Warning, message))
    }

    /// A process has ended, or has become another program.
    pub fn forget(&mut self, pid: u32) {
        self.stacks.remove(&pid);
    }

    /// Counts the warnings that have been left out since this was last asked.
    pub fn repeats(&mut self) -> impl Iterator<Item = Finding> {
        self.tallies
            .iter_mut()
            .filter(|(_, tally)| tally.repeats > 0)
            .map(|(&(kind, ..), tally)| {
                let count = std::mem::take(&mut tally.repeats);
                let message = format!(
                    "{count} more warnings of kind {kind} at {} are not listed",
                    tally.first.code
                );
                tally
                    .first
                    .finding("repeats", Severity::Info, message)
                    .with("of", kind)
                    .with("count", count)
            })
    }

    fn is_shown(&mut self, place: Place, site: &Site) -> bool {
        if !self.tallies.contains_key(&place) && !PLACES.allows(self.tallies.len() + 1) {
            return false;
        }
        let tally = self.tallies.entry(place).or_insert_with(|| Tally {
            first: site.clone(),
            shown: 0,
            repeats: 0,
        });
        let is_shown = tally.shown < WARNINGS_SHOWN;
        *if is_shown {
            &mut tally.shown
        } else {
            &mut tally.repeats
        } += 1;
        is_shown
    }
}

fn place(kind: &'static str, site: &Site, guest: &Guest) -> Place {
    // An address with no name differs from one run of a program to the next.
    let name = site.code.location.as_ref().map_or_else(
        || first_instruction(site.code.address, guest),
        ToString::to_string,
    );
    (kind, site.program().into(), name)
}

fn first_instruction(address: VirtAddr, guest: &Guest) -> String {
    let mut code = [0; 16];
    guest.read_user(address, &mut code);
    let length = Decoder::new(64, &code, DecoderOptions::NONE).decode().len();
    format!("{:02x?}", &code[..length])
}

/// For the running task, which is in the kernel: where in their pages the newest return addresses
/// on its stack point. That is the same wherever a program is loaded, and mostly differs between
/// the ways to one call.
pub fn callers(guest: &Guest) -> Vec<usize> {
    let stack = || Some(guest.memory()?.current().ok()?.user_registers().ok()?.gpr[RSP]);
    let Some(stack) = stack() else {
        return Vec::new();
    };
    let width = if stack >> 32 == 0 { 4 } else { 8 };
    let words = (0..STACK_SAMPLE)
        .map(|index| VirtAddr(guest.user_word(VirtAddr(stack) + index * width, width as usize)));
    let is_held = |word| {
        guest
            .physical(word)
            .is_some_and(|address| guest.ram.holds(address))
    };
    let returns =
        words.filter(|&word| is_held(word) && follows_call(word, 8 * width as u32, guest));
    returns.take(CALLERS_SAMPLE).map(VirtAddr::offset).collect()
}

pub fn has_runnable_stack(task: TaskStruct) -> Result<bool, Fault> {
    let Some(mm) = task.mm()? else {
        return Ok(false);
    };
    let stack = mm.mapping_at(VirtAddr(task.user_registers()?.gpr[RSP]))?;
    stack.map_or(Ok(false), |stack| Ok(stack.permissions()?.execute))
}

/// `execve`, `execveat`, `mprotect` and `pkey_mprotect`.
pub fn may_open_stack(call: &SystemCall) -> bool {
    matches!(
        (call.abi, call.number),
        (Abi::X86_64, 59 | 322 | 10 | 329) | (Abi::I386, 11 | 358 | 125 | 380)
    )
}

/// All else that can run was loaded or allocated as code.
pub fn is_on_stack(address: VirtAddr, guest: &Guest) -> bool {
    let stack = VirtAddr(guest.cpu.gpr[RSP]);
    let mapping = || {
        let memory = guest.memory()?;
        let mapping = memory
            .current()
            .ok()?
            .mm()
            .ok()??
            .mapping_at(address)
            .ok()??;
        Some(mapping.start().ok()?..mapping.end().ok()?)
    };
    address.0.abs_diff(stack.0) < STACK_SIZE
        && mapping().is_some_and(|mapping| mapping.contains(&stack))
}

fn follows_call(target: VirtAddr, bitness: u32, guest: &Guest) -> bool {
    (2..=LONGEST_CALL).any(|length| {
        let code = &mut [0; LONGEST_CALL][..length];
        let is_read =
            guest.read_user(VirtAddr(target.0.wrapping_sub(length as u64)), code) == length;
        let instruction = Decoder::new(bitness, code, DecoderOptions::NONE).decode();
        is_read
            && instruction.len() == length
            && matches!(
                instruction.flow_control(),
                FlowControl::Call | FlowControl::IndirectCall
            )
    })
}

fn ends_handler(target: VirtAddr, guest: &Guest) -> bool {
    let mut code = [0; 16];
    guest.read_user(target, &mut code);
    RESTORERS.iter().any(|restorer| code.starts_with(restorer))
}

/// A signal by which a program's own fault ends it.
#[derive(Clone, Debug)]
pub struct Crash {
    /// The position is that of the signal, shortly after the fault.
    pub site: Site,
    pub signal: Signal,
    /// In encoding order.
    pub registers: [u64; 16],
    /// As [`callers`] gives them, if they are wanted.
    pub callers: Vec<usize>,
}

impl Crash {
    /// The running task takes the signal that this `siginfo_t` describes.
    pub fn new(
        &[number, ..]: &[u8; 48],
        current: TaskStruct,
        guest: &Guest,
    ) -> Result<Option<Self>, Fault> {
        let signal = Signal(number.into());
        if !FAULTS.contains(&&*signal.to_string()) {
            return Ok(None);
        }
        let saved = current.user_registers()?;
        let site = Site::new(guest.at, VirtAddr(saved.rip), guest);
        Ok(Some(Self {
            site,
            signal,
            registers: saved.gpr,
            callers: Vec::new(),
        }))
    }

    /// Whether it is of a kind that the contest counted.
    pub fn is_proof(&self) -> bool {
        FAULTS[..3].contains(&&*self.signal.to_string())
    }
}
