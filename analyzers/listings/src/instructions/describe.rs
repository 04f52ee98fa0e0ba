//! One step, as a finding.

use std::collections::BTreeMap;

use iced_x86::{Decoder, DecoderOptions};
use reprise_pass::{
    Access, Action, Executed, Finding, Guest, Severity, disassemble, finding_kinds,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::access::{AccessKind, Actor};

const REGISTERS: [&str; 16] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];
const PAGE_FAULT: u8 = 14;
/// The message shows no more of an access. The fields hold it all.
const SHOWN: usize = 16;

finding_kinds!("instructions":
    "instruction" => ExecutedStep<InstructionText>,
    "exception" => ExecutedStep<Exception>,
    "interrupt" => ExecutedStep<Interrupt>,
);

/// The fields of every step, and those of its kind.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ExecutedStep{T}")]
struct ExecutedStep<T> {
    /// The instruction's name, unless it belongs to no file.
    symbol: Option<String>,
    /// Whether it ran in user mode or in the kernel.
    mode: Actor,
    /// How many instructions it retired. A REP counts each time round.
    count: u64,
    /// The general registers that it changed, with their new values.
    registers: BTreeMap<&'static str, u64>,
    /// Its loads and stores.
    accesses: Vec<MemoryAccess>,
    #[serde(flatten)]
    action: T,
}

#[derive(Serialize, JsonSchema)]
struct InstructionText<'a> {
    /// In Intel's syntax.
    text: &'a str,
    /// Its bytes, in hexadecimal.
    code: String,
}

#[derive(Serialize, JsonSchema)]
struct Exception {
    /// Its number, such as 14 for a page fault.
    vector: u8,
    /// The error code, if it has one.
    error: Option<u16>,
    /// For a page fault, the address that faulted.
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct Interrupt {
    /// Its number.
    vector: u8,
}

#[derive(Serialize, JsonSchema)]
struct MemoryAccess {
    /// Whether it is a load or a store.
    access: AccessKind,
    /// The virtual address.
    address: Option<u64>,
    /// The physical address.
    physical: u64,
    /// The bytes, in hexadecimal and in the order of memory.
    data: String,
    /// For a store, the bytes that were there.
    replaced: Option<String>,
}

pub fn step(step: &Executed, guest: &Guest) -> Finding {
    let new = |kind, text| Finding::new(kind, Severity::Info, guest.at - step.count, text);
    let mut finding = match step.action {
        Action::Instruction { bytes, length } => {
            let code = &bytes[..length.into()];
            let mut decoder =
                Decoder::with_ip(step.bitness, code, step.pc().0, DecoderOptions::NONE);
            let text = disassemble(&decoder.decode());
            new("instruction", text.clone()).with_details(InstructionText {
                text: &text,
                code: hex::encode(code),
            })
        }
        Action::Exception {
            vector: PAGE_FAULT,
            error,
        } => {
            let finding = new(
                "exception",
                format!("--- page fault at {:#x} ---", guest.cpu.cr2),
            );
            finding.with_details(Exception {
                vector: PAGE_FAULT,
                error,
                address: Some(guest.cpu.cr2),
            })
        }
        Action::Exception { vector, error } => {
            new("exception", format!("--- exception {vector} ---")).with_details(Exception {
                vector,
                error,
                address: None,
            })
        }
        Action::Interrupt { vector } => new("interrupt", format!("--- interrupt {vector} ---"))
            .with_details(Interrupt { vector }),
    };

    let values = REGISTERS
        .into_iter()
        .zip(step.before.gpr)
        .zip(guest.cpu.gpr);
    let changed = values
        .filter(|((_, old), new)| old != new)
        .map(|((name, _), new)| (name, new));
    let effects = changed
        .clone()
        .map(|(name, value)| format!("{name}={value:#x}"));
    let effects: Vec<_> = effects
        .chain(step.accesses.iter().map(access_text))
        .collect();
    let symbol = guest
        .symbolize(step.pc())
        .map(|location| location.to_string());
    let pc = step.pc().0;
    let place = symbol.as_deref().unwrap_or_default();
    finding.message = format!(
        "{pc:>16x} {place:<36} {:<32} {}",
        finding.message,
        effects.join(" ")
    )
    .trim_end()
    .into();
    finding.with_details(ExecutedStep {
        symbol,
        mode: Actor::of(step),
        count: step.count,
        registers: changed.collect(),
        accesses: step.accesses.iter().map(access_fields).collect(),
        action: (),
    })
}

fn access_text(access: &Access) -> String {
    let value = match &access.data[..] {
        word if matches!(word.len(), 1 | 2 | 4 | 8) => {
            let value = word
                .iter()
                .rfold(0, |value, &byte| value << 8 | u64::from(byte));
            format!("{value:#0width$x}", width = 2 + 2 * word.len())
        }
        long if long.len() > SHOWN => {
            format!("<{}... {} bytes>", hex::encode(&long[..SHOWN]), long.len())
        }
        bytes => format!("<{}>", hex::encode(bytes)),
    };
    format!(
        "[{}]{}{value}",
        access.address.unwrap_or_default(),
        if access.is_write() { "<-" } else { "->" }
    )
}

fn access_fields(access: &Access) -> MemoryAccess {
    MemoryAccess {
        access: AccessKind::of(access.is_write()),
        address: access.address.map(|address| address.0),
        physical: access.physical.0,
        data: hex::encode(&access.data),
        replaced: access.replaced.as_ref().map(hex::encode),
    }
}
