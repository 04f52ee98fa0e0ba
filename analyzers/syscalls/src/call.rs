//! One call, from its entry to its result.

use reprise_pass::{Abi, Finding, Severity, SystemCall};
use syscalls::Errno;

use crate::decode::{Decoder, Process};
use crate::multiplex;
use crate::options::Detail;
use crate::table::{self, Entry};
use crate::types::{Type, Width};
use crate::value::{Commas, Value};

pub const INTERRUPTED: i64 = -4;

/// What the kernel will do about a result that only it sees.
pub fn restart(result: i64) -> Option<&'static str> {
    match result.wrapping_neg() {
        512 => Some("to be restarted, unless a handler lacks SA_RESTART"),
        513 => Some("to be restarted"),
        514 => Some("to be restarted, unless a handler runs"),
        516 => Some("to be resumed, unless a handler runs"),
        _ => None,
    }
}

/// By Linux's numbers.
pub fn error(call: &SystemCall) -> Option<i32> {
    match (call.abi, call.result?) {
        (Abi::Decree, result) => {
            table::decree::ERRORS.get((result as usize).wrapping_sub(1)).map(|error| error.into_raw())
        }
        (_, result) => (-4095..0).contains(&result).then(|| -result as i32),
    }
}

pub struct Call {
    /// The one whose number was given.
    pub outer: Entry,
    /// The same, or the one that it stands for.
    pub inner: Entry,
    registers: [u64; 6],
    arguments: Vec<(Type, u64, Value)>,
}

impl Call {
    pub fn identify(call: &SystemCall, decoder: &Decoder) -> Self {
        let outer = table::numbered(call.abi, call.number);
        let (inner, registers) =
            multiplex::unpack(outer.name, call.args, decoder).unwrap_or((outer, call.args));
        Self { outer, inner, registers, arguments: Vec::new() }
    }

    pub fn read_arguments(&mut self, decoder: &Decoder) {
        let mut registers = self.registers.into_iter();
        for &(mut kind) in self.inner.signature.arguments {
            while let Type::Choice(choose) = kind {
                kind = choose(decoder, &self.registers);
            }
            let mut raw = registers.next().unwrap_or(0);
            if let (Type::Number(Width::Wide, _), Abi::I386) = (kind, decoder.abi) {
                raw |= registers.next().unwrap_or(0) << 32;
            }
            if !matches!(kind, Type::Unused) {
                self.arguments.push((kind, raw, decoder.show(kind, raw, &self.registers)));
            }
        }
    }

    /// `process` is read only if the call has returned.
    pub fn finish(self, call: &SystemCall, process: &dyn Process, detail: Detail, note: &str) -> Finding {
        let decoder = Decoder::new(process, call.abi, detail, call.result);
        if call.abi == Abi::Decree {
            decoder.moved.set(call.moved.map_or(u64::MAX, u64::from));
        }
        let succeeded = call.result.is_some() && error(call).is_none();
        let interrupted =
            call.result.is_some_and(|result| result == INTERRUPTED || restart(result).is_some());
        let update = |(kind, raw, before)| match kind {
            Type::Out(&after) | Type::Updated(_, &after) if succeeded => {
                decoder.show(after, raw, &self.registers)
            }
            Type::Left(&after) if interrupted => decoder.show(after, raw, &self.registers),
            Type::InOut(&both) if succeeded => match decoder.show(both, raw, &self.registers) {
                after if after == before => after,
                after => Value::Changed(Box::new([before, after])),
            },
            _ => before,
        };
        let arguments: Vec<_> = self.arguments.into_iter().map(update).collect();

        let name = |entry: Entry| match entry.name {
            "" => format!("syscall_{}", call.number),
            known => known.into(),
        };
        let (bits, mark) = match call.abi {
            Abi::X86_64 => (64, ""),
            Abi::I386 => (32, "[32-bit] "),
            Abi::Decree => (32, ""),
        };
        let failure = error(call).map(|number| {
            (number, Errno::new(number).name().map_or_else(|| format!("errno {number}"), String::from))
        });
        let outcome = match (call.result, &failure) {
            (None, _) => "?".into(),
            (Some(result), None) => decoder.show(self.inner.signature.result, result as u64, &[]).to_string(),
            (Some(result), Some((number, name))) => match restart(result) {
                Some(sequel) => format!("? {name} ({sequel})"),
                None => format!("{} {name} ({})", result.max(-1), errno::Errno(*number)),
            },
        };
        let message = format!("{mark}{}({}) = {outcome}{note}", name(self.inner), Commas(&arguments));
        let mut finding = Finding::new("syscall", Severity::Info, call.at, message)
            .by(call.task.as_ref(), call.pc)
            .with("name", name(self.outer))
            .with("number", call.number)
            .with("bits", bits)
            .with("args", call.args.as_slice())
            .with("result", call.result)
            .with("symbol", call.location.as_ref().map(ToString::to_string));
        let rare = [
            ("error", failure.map(|(_, name)| name.into())),
            ("abi", (call.abi == Abi::Decree).then(|| "decree".into())),
            ("subcall", (self.inner.name != self.outer.name).then(|| self.inner.name.into())),
            ("cut", arguments.iter().any(Value::is_cut).then_some(true.into())),
        ];
        finding.details.extend(rare.into_iter().filter_map(|(field, value)| Some((field.into(), value?))));
        finding.with("decoded", arguments)
    }
}
