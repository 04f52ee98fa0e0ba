//! Signs that a program has lost control: returns that match no call, and code on the stack.
//!
//! Language runtimes make such returns all the time, to start a coroutine or to move between
//! interpreted and compiled code. So in a Linux program one is a warning only with evidence of
//! harm: it goes where there is no code, or a return address was overwritten with another address
//! in a program or a library.

use std::collections::BTreeMap;

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use reprise_pass::bits::gpr::RSP;
use reprise_pass::structures::TaskStruct;
use reprise_pass::{
    Abi, Executed, Fault, Finding, Guest, NoDetails, Severity, StrayReturn, SystemCall, VirtAddr,
    finding_kinds, limit,
};
use rustc_hash::{FxHashMap, FxHashSet};
use schemars::JsonSchema;
use serde::Serialize;

use crate::site::{Code, Located, Repeats, Site};

limit!(
    static PLACES = "control-sites", 1 << 16,
    "instructions that return astray or begin code on a stack", "any others are not reported",
);

/// Of each instruction's warnings. The rest are counted.
const WARNINGS_SHOWN: u64 = 32;
const RETURNS_CACHED: usize = 1 << 16;
const INTERRUPTIONS_CACHED: usize = 1 << 16;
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

finding_kinds!("pov-classify":
    "stray-return" => Located<ReturnTarget>,
    "outside-code" => Located<NoDetails>,
    "repeats" => Located<Repeats>,
);

#[derive(Serialize, JsonSchema)]
struct ReturnTarget {
    /// Where the return went.
    target: u64,
    /// The return address that the call had stored, if that is known.
    expected: Option<u64>,
}

/// Findings with the same key are counted together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct TallyKey {
    kind: &'static str,
    severity: Severity,
    program: String,
    /// Its name, or else its bytes.
    instruction: String,
}

struct Tally {
    first: Site,
    shown: u64,
    repeats: u64,
}

/// What has been reported.
#[derive(Default)]
pub struct Control {
    tallies: BTreeMap<TallyKey, Tally>,
    /// By program, instruction, target and the address that was expected.
    returns: FxHashMap<(String, VirtAddr, VirtAddr, Option<VirtAddr>), TallyKey>,
    /// Where signals have lately interrupted each process. Go preempts a goroutine by having its
    /// handler make up a call from there.
    interruptions: FxHashSet<(u32, VirtAddr)>,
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
        if is_innocent() || !exact && ends_goroutine(target, guest) {
            return None;
        }
        let (pid, program) = guest
            .task()
            .map(|task| (task.pid, task.comm))
            .unwrap_or_default();
        if self.interruptions.contains(&(pid, target)) {
            return None;
        }
        let key = (program, step.pc(), target, stray.expected);
        if let Some(tally) = self
            .returns
            .get(&key)
            .and_then(|place| self.tallies.get_mut(place))
        {
            tally.repeats += 1;
            return None;
        }
        let site = Site::new(guest.at - 1, step.pc(), guest);
        let expected = expected.or_else(|| overwritten(stray, step.bitness, guest));
        let is_harmful = exact || expected.is_some() || !is_code(target, guest);
        let severity = if is_harmful {
            Severity::Warning
        } else {
            Severity::Info
        };
        let place = place("stray-return", severity, &site, guest);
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
        let finding = site.finding("stray-return", severity, message);
        Some(finding.with_details(ReturnTarget {
            target: target.0,
            expected: expected.map(|address| address.0),
        }))
    }

    /// A signal has interrupted a process at this address.
    pub fn interrupted(&mut self, pid: u32, pc: VirtAddr) {
        if self.interruptions.len() == INTERRUPTIONS_CACHED {
            self.interruptions.clear();
        }
        self.interruptions.insert((pid, pc));
    }

    /// Once for each process.
    pub fn runs_stack(&mut self, address: VirtAddr, guest: &Guest) -> Option<Finding> {
        if !self.stacks.insert(guest.task()?.pid) {
            return None;
        }
        let site = Site::new(guest.at, address, guest);
        let message = format!("it runs code on its stack, at {:#x}", address.0);
        self.is_shown(
            place("outside-code", Severity::Warning, &site, guest),
            &site,
        )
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
            .map(|(&TallyKey { kind, .. }, tally)| {
                let count = std::mem::take(&mut tally.repeats);
                let message = format!(
                    "{count} more findings of kind {kind} at {} are not listed",
                    tally.first.code
                );
                tally
                    .first
                    .finding("repeats", Severity::Info, message)
                    .with_details(Repeats { of: kind, count })
            })
    }

    fn is_shown(&mut self, place: TallyKey, site: &Site) -> bool {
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

fn place(kind: &'static str, severity: Severity, site: &Site, guest: &Guest) -> TallyKey {
    // An address with no name differs from one run of a program to the next.
    let name = site.code.location.as_ref().map_or_else(
        || first_instruction(site.code.address, guest),
        ToString::to_string,
    );
    TallyKey {
        kind,
        severity,
        program: site.program().into(),
        instruction: name,
    }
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
    stack().map_or_else(Vec::new, |stack| callers_from(stack, guest))
}

/// The same, from this stack pointer.
pub fn callers_from(stack: u64, guest: &Guest) -> Vec<usize> {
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

/// The return address that was replaced, if both it and the return's target are in a program or a
/// library. Code that is compiled at run time replaces them freely, and the ledger may have an
/// entry that another process left.
fn overwritten(stray: StrayReturn, bitness: u32, guest: &Guest) -> Option<VirtAddr> {
    let is_in_file = |address| guest.symbolize(address).is_some();
    stray.expected.filter(|&expected| {
        is_in_file(VirtAddr(guest.cpu.rip))
            && is_in_file(expected)
            && follows_call(expected, bitness, guest)
    })
}

/// Every goroutine returns into the middle of Go's `goexit`, which is `nop; call; nop`.
fn ends_goroutine(target: VirtAddr, guest: &Guest) -> bool {
    let mut code = [0; 7];
    guest.read_user(VirtAddr(target.0.wrapping_sub(1)), &mut code);
    matches!(code, [0x90, 0xe8, _, _, _, _, 0x90])
}

/// Whether the running process may run what is at this address, and it is not its stack.
fn is_code(address: VirtAddr, guest: &Guest) -> bool {
    let is_executable = || {
        let memory = guest.memory()?;
        let mm = memory.current().ok()?.mm().ok()??;
        Some(mm.mapping_at(address).ok()??.permissions().ok()?.execute)
    };
    is_executable() == Some(true) && !is_on_stack(address, guest)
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
