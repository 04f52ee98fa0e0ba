//! One step, as a finding.

use iced_x86::{Decoder, DecoderOptions};
use reprise_pass::{Access, Action, Executed, Finding, Guest, Severity, disassemble};
use serde_json::{Map, Value, json};

const REGISTERS: [&str; 16] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];
const PAGE_FAULT: u8 = 14;
/// The message shows no more of an access. The fields hold it all.
const SHOWN: usize = 16;

pub fn step(step: &Executed, guest: &Guest) -> Finding {
    let new = |kind, text| Finding::new(kind, Severity::Info, guest.at - step.count, text);
    let mut finding = match step.action {
        Action::Instruction { bytes, length } => {
            let code = &bytes[..length.into()];
            let mut decoder =
                Decoder::with_ip(step.bitness, code, step.pc().0, DecoderOptions::NONE);
            let text = disassemble(&decoder.decode());
            new("instruction", text.clone())
                .with("text", text)
                .with("code", hex::encode(code))
        }
        Action::Exception {
            vector: PAGE_FAULT,
            error,
        } => {
            let finding = new(
                "exception",
                format!("--- page fault at {:#x} ---", guest.cpu.cr2),
            );
            finding
                .with("vector", PAGE_FAULT)
                .with("error", error)
                .with("address", guest.cpu.cr2)
        }
        Action::Exception { vector, error } => {
            new("exception", format!("--- exception {vector} ---"))
                .with("vector", vector)
                .with("error", error)
        }
        Action::Interrupt { vector } => {
            new("interrupt", format!("--- interrupt {vector} ---")).with("vector", vector)
        }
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
    finding
        .with("symbol", symbol)
        .with("mode", if step.user { "user" } else { "kernel" })
        .with("count", step.count)
        .with(
            "registers",
            changed
                .map(|(name, value)| (name.into(), value.into()))
                .collect::<Map<_, _>>(),
        )
        .with(
            "accesses",
            step.accesses.iter().map(access_fields).collect::<Value>(),
        )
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

fn access_fields(access: &Access) -> Value {
    json!({
        "access": if access.is_write() { "write" } else { "read" },
        "address": access.address.map(|address| address.0),
        "physical": access.physical.0,
        "data": hex::encode(&access.data),
        "replaced": access.replaced.as_ref().map(hex::encode),
    })
}
