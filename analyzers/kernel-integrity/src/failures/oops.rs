//! An exception in the kernel that it does not expect.

use iced_x86::{Decoder, DecoderOptions};
use reprise_pass::{Fault, Finding, Severity, VirtAddr, disassemble, finding_kinds};
use schemars::JsonSchema;
use serde::Serialize;

use super::text_argument;
use crate::backtrace::WithStack;
use crate::context::Context;

/// Bits of a page fault's error code.
const WRITE: u64 = 1 << 1;
const FETCH: u64 = 1 << 4;
/// The reason that the kernel gives for a page fault.
const PAGE_FAULT_TITLE: &str = "Oops";

finding_kinds!("kernel-integrity":
    "oops" => WithStack<Oops>,
);

#[derive(Serialize, JsonSchema)]
struct Oops {
    /// What went wrong, such as `page fault in writing 0x8`.
    reason: String,
    /// The instruction that faulted, if it can be read.
    instruction: Option<String>,
    /// For a page fault, the address.
    address: Option<u64>,
}

/// The arguments of `page_fault_oops`. CR2 may be another task's by then.
pub struct PageFault {
    registers: VirtAddr,
    error: u64,
    address: u64,
}

impl PageFault {
    pub fn read(context: &Context) -> Self {
        let [registers, error, address] = [0, 1, 2].map(|index| context.guest.argument(index));
        Self {
            registers: VirtAddr(registers),
            error,
            address,
        }
    }

    fn reason(&self) -> String {
        let access = match self.error {
            error if error & FETCH != 0 => "running",
            error if error & WRITE != 0 => "writing",
            _ => "reading",
        };
        format!("page fault in {access} {:#x}", self.address)
    }
}

/// At `die`, `die_addr` or `__die`, which are given a reason, the saved registers and an error code.
pub fn oops(page_fault: Option<PageFault>, context: &Context) -> Result<Option<Finding>, Fault> {
    // `die` calls `__die`, unless the compiler has inlined that.
    let caller = context
        .frames()
        .nth(1)
        .and_then(|caller| context.memory.linux().owner(caller));
    if caller.is_some_and(|(name, _)| name == "die") {
        return Ok(None);
    }
    let registers = VirtAddr(context.guest.argument(1));
    let backtrace = context.backtrace_of_exception(registers)?;
    let title = text_argument(0, context)?;
    let error = context.guest.argument(2);
    // The last page fault may be an earlier one, from which the kernel recovered.
    let page_fault = page_fault
        .filter(|fault| title == PAGE_FAULT_TITLE && fault.registers == registers)
        .filter(|fault| fault.error == error);
    let instruction = backtrace.pc().and_then(|pc| instruction_at(pc, context));
    let reason = match &page_fault {
        Some(fault) => fault.reason(),
        None if instruction.as_deref() == Some("ud2") => format!("{title} (BUG)"),
        None => title,
    };
    let shown = instruction
        .as_ref()
        .map_or(String::new(), |instruction| format!(", `{instruction}`"));
    let message = format!(
        "the kernel oopsed at {}{shown}: {reason}",
        backtrace.instruction_name()
    );
    let details = Oops {
        reason,
        instruction,
        address: page_fault.map(|fault| fault.address),
    };
    let finding = backtrace.finding("oops", Severity::Alert, message);
    Ok(Some(finding.with_details(details)))
}

fn instruction_at(pc: VirtAddr, context: &Context) -> Option<String> {
    // It may end just before a page that is not mapped.
    let bytes =
        Vec::from_iter((0..15).map_while(|offset| context.memory.get::<u8>(pc + offset).ok()));
    let instruction = Decoder::with_ip(64, &bytes, pc.0, DecoderOptions::NONE).decode();
    (!instruction.is_invalid()).then(|| disassemble(&instruction))
}
