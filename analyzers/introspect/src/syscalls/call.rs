//! One call, from its entry to its result.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};

use crate::{Abi, Guest, SystemCall};
use syscalls::Errno;

use crate::syscalls::decode::types::{Style, Type, Width};
use crate::syscalls::decode::{Decoder, Process};
use crate::syscalls::multiplex;
use crate::syscalls::table::{self, Entry};
use crate::syscalls::value::{Commas, Value};
use crate::syscalls::{Completion, Detail, Operation};

/// The result `-EINTR`.
pub const INTERRUPTED: i64 = -4;
/// In bytes.
const USUAL_LINE: usize = 128;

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
        (Abi::Decree, result) => table::decree::ERRORS
            .get((result as usize).wrapping_sub(1))
            .map(|error| error.into_raw()),
        (_, result) => (-4095..0).contains(&result).then(|| -result as i32),
    }
}

/// A system call or an operation of io_uring, whose arguments are being decoded.
#[derive(Clone)]
pub struct Call {
    /// The one whose number was given.
    pub outer: Entry,
    /// The same, or the one that it stands for.
    pub inner: Entry,
    registers: [u64; 6],
    /// For each argument, its type and its register, and how it shows.
    raw: Vec<(Type, u64)>,
    pub arguments: Vec<Value>,
    pub session: Option<u64>,
    is_operation: bool,
}

impl Call {
    /// Finds the entry of a call in the table. It reads no arguments yet.
    pub fn identify(call: &SystemCall, decoder: &Decoder) -> Self {
        let outer = table::numbered(call.abi, call.number);
        let (inner, registers) =
            multiplex::unpack(outer.name, call.args, decoder).unwrap_or((outer, call.args));
        Self {
            outer,
            inner,
            registers,
            raw: Vec::new(),
            arguments: Vec::new(),
            session: None,
            is_operation: false,
        }
    }

    /// The same, for a call of the running thread whose arguments are not to be shown.
    pub fn of(call: &SystemCall, guest: &Guest) -> Self {
        let detail = Detail {
            string_limit: 0,
            descriptors: false,
            environment: false,
        };
        Self::identify(call, &Decoder::new(guest, call.abi, detail, None))
    }

    pub fn of_operation(operation: &Operation) -> Self {
        let entry = operation.entry.opcode().entry();
        Self {
            outer: entry,
            inner: entry,
            registers: operation.entry.arguments(),
            raw: Vec::new(),
            arguments: Vec::new(),
            session: None,
            is_operation: true,
        }
    }

    /// Its arguments, as a 64-bit program would order them.
    pub(crate) fn registers(&self) -> [u64; 6] {
        self.registers
    }

    /// The one that it has accepted, or else its first argument if that is one.
    pub fn descriptor(&self, result: Option<i64>) -> Option<u32> {
        match self.inner.signature.arguments {
            _ if self.inner.name.starts_with("accept") => result?.try_into().ok(),
            [Type::Number(_, Style::Descriptor), ..] => Some(self.registers[0] as u32),
            _ => None,
        }
    }

    /// Reads what goes in. Call it as the call is made.
    pub fn read_arguments(&mut self, decoder: &Decoder) {
        let mut registers = self.registers.into_iter();
        for &(mut kind) in self.inner.signature.arguments {
            while let Type::Choice(choose) = kind {
                kind = choose(decoder, &self.registers);
            }
            let mut raw = registers.next().unwrap_or(0);
            if let (Type::Number(Width::Wide, _), Abi::I386) = (kind, decoder.abi)
                && !self.is_operation
            {
                raw |= registers.next().unwrap_or(0) << 32;
            }
            if !matches!(kind, Type::Unused) {
                self.raw.push((kind, raw));
                self.arguments
                    .push(decoder.show(kind, raw, &self.registers));
            }
        }
    }

    /// As [`Call::finish`], for one result of an operation.
    pub fn complete(
        &mut self,
        completion: &Completion,
        process: &dyn Process,
        detail: Detail,
    ) -> String {
        let Operation { at, pc, abi, .. } = *completion.operation;
        let result = completion.result.map(i64::from);
        if let Some((buffer, length)) = completion.selected.zip(completion.length())
            && let Some((Type::Out(Type::Data(sibling)), raw)) = self.raw.get_mut(1)
        {
            *raw = buffer;
            self.registers[*sibling] = length;
        }
        let call = SystemCall {
            at,
            pc,
            location: None,
            task: None,
            abi,
            number: 0,
            args: self.registers,
            result,
            moved: None,
        };
        let process = if completion.thread.is_some() {
            process
        } else {
            &Absent
        };
        format!("[io_uring] {}", self.finish(&call, process, detail))
    }

    /// Reads what came out, and returns the call's line. `process` is read only if the call has
    /// returned.
    pub fn finish(&mut self, call: &SystemCall, process: &dyn Process, detail: Detail) -> String {
        let decoder = Decoder::new(process, call.abi, detail, call.result);
        if call.abi == Abi::Decree {
            decoder.moved.set(call.moved.map_or(u64::MAX, u64::from));
        }
        let succeeded = call.result.is_some() && error(call).is_none();
        let interrupted = call
            .result
            .is_some_and(|result| result == INTERRUPTED || restart(result).is_some());
        for (&(kind, raw), value) in self.raw.iter().zip(&mut self.arguments) {
            let now = |kind| decoder.show(kind, raw, &self.registers);
            *value = match (kind, std::mem::replace(value, Value::Null)) {
                (Type::Out(&after) | Type::Updated(_, &after), _) if succeeded => now(after),
                // An earlier operation of its chain may have filled the buffer since.
                (Type::Data(_), _) if succeeded && self.is_operation && call.result > Some(0) => {
                    now(kind)
                }
                (Type::Left(&after), _) if interrupted => now(after),
                (Type::InOut(&both), before) if succeeded => match now(both) {
                    after if after == before => after,
                    after => Value::Changed(Box::new([before, after])),
                },
                (_, before) => before,
            };
        }

        let mark = if call.abi == Abi::I386 {
            "[32-bit] "
        } else {
            ""
        };
        let outcome = fmt::from_fn(|f| match (call.result, error(call)) {
            (None, _) => f.write_str("?"),
            (Some(result), None) => decoder
                .show(self.inner.signature.result, result as u64, &[])
                .fmt(f),
            (Some(result), Some(number)) => match restart(result) {
                Some(next) => write!(f, "? {} ({next})", error_name(number)),
                None => write!(
                    f,
                    "{} {} ({})",
                    result.max(-1),
                    error_name(number),
                    errno::Errno(number)
                ),
            },
        });
        let mut line = String::with_capacity(USUAL_LINE);
        write!(
            line,
            "{mark}{}({}) = {outcome}",
            self.inner.name_for(call),
            Commas(&self.arguments)
        )
        .expect("a string takes any text");
        line
    }
}

/// Stands for a process that is not the running one.
struct Absent;

impl Process for Absent {
    fn read(&self, _: u64, _: &mut [u8]) -> usize {
        0
    }

    fn opened(&self, _: u32) -> Option<String> {
        None
    }
}

impl Entry {
    /// Its name, or one made from the number of `call` if it has none.
    pub fn name_for(self, call: &SystemCall) -> Cow<'static, str> {
        if self.name.is_empty() {
            format!("syscall_{}", call.number).into()
        } else {
            self.name.into()
        }
    }
}

/// Such as `ENOENT`.
pub fn error_name(number: i32) -> String {
    Errno::new(number)
        .name()
        .map_or_else(|| format!("errno {number}"), String::from)
}
