//! The `syscalls` pass: the number, name, raw arguments and result of every system call.
//!
//! Calls are listed as they return. It reads no guest memory of its own, and judges nothing.
#![forbid(unsafe_code)]

use reprise_pass::{
    Abi, Event, Finding, Findings, Guest, Pass, PassInfo, Severity, Subscriptions, SystemCall,
};
use syscalls::{Errno, x86, x86_64};

pub const PASS: PassInfo = PassInfo {
    name: "syscalls",
    about: "Lists every 64- and 32-bit system call, with its raw arguments and result",
    vets: false,
    new: |_| Box::new(Syscalls),
};

struct Syscalls;

impl Pass for Syscalls {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions { system_calls: true, ..Subscriptions::default() }
    }

    fn observe(&mut self, event: &Event, _: &Guest, findings: &mut Findings) {
        if let Event::SystemCall(call) = event {
            findings.report(describe(call));
        }
    }
}

fn describe(call: &SystemCall) -> Finding {
    let (known, bits, mark) = match call.abi {
        Abi::X86_64 => (x86_64::Sysno::new(call.number as usize).map(|known| known.name()), 64, ""),
        Abi::I386 => (x86::Sysno::new(call.number as usize).map(|known| known.name()), 32, "[32-bit] "),
    };
    let name = known.map_or_else(|| format!("syscall_{}", call.number), String::from);
    let result = match call.result {
        None => "?".into(),
        Some(error @ -4095..0) => {
            format!("{error} {}", Errno::new(-error as i32).name().unwrap_or("(unknown error)"))
        }
        Some(value) => number(value as u64),
    };
    let message = format!("{mark}{name}({}) = {result}", call.args.map(number).join(", "));
    Finding::new("syscall", Severity::Info, call.at, message)
        .by(call.task.as_ref(), call.pc)
        .with("name", name)
        .with("number", call.number)
        .with("bits", bits)
        .with("args", call.args.as_slice())
        .with("result", call.result)
        .with("symbol", call.location.as_ref().map(ToString::to_string))
}

/// Small values are mostly counts and descriptors, and large ones addresses.
fn number(value: u64) -> String {
    match value as i64 {
        small @ -4095..=0xffff => small.to_string(),
        _ => format!("{value:#x}"),
    }
}

#[cfg(test)]
mod tests {
    use reprise_pass::VirtAddr;

    use super::*;

    fn message(abi: Abi, number: u32, result: Option<i64>) -> String {
        let args = [1, 0x40_0000, -100i64 as u64, 0, 0, 0];
        describe(&SystemCall {
            at: 0,
            pc: VirtAddr(0),
            location: None,
            task: None,
            abi,
            number,
            args,
            result,
        })
        .message
    }

    #[test]
    fn names_calls_by_their_own_abi() {
        assert_eq!(message(Abi::X86_64, 1, Some(5)), "write(1, 0x400000, -100, 0, 0, 0) = 5");
        assert_eq!(message(Abi::I386, 1, None), "[32-bit] exit(1, 0x400000, -100, 0, 0, 0) = ?");
        assert_eq!(
            message(Abi::X86_64, 9999, Some(-38)),
            "syscall_9999(1, 0x400000, -100, 0, 0, 0) = -38 ENOSYS"
        );
    }
}
