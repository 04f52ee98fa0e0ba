//! The fields of this pass's findings.

use std::borrow::Cow;

use reprise_pass::syscalls::{Call, Completion, Value, error, error_name};
use reprise_pass::{Abi, SystemCall, finding_kinds};
use schemars::JsonSchema;
use serde::Serialize;

finding_kinds!("syscalls":
    "syscall" => CallDetails,
    "operation" => OperationDetails,
    "signal" => SignalDetails,
    "exit" => ExitDetails,
    "summary" => SummaryDetails,
);

#[derive(Serialize, JsonSchema)]
pub struct CallDetails<'a> {
    /// The name of the call, or `syscall_N` if its number is not known.
    pub name: Cow<'static, str>,
    /// Its number.
    pub number: u32,
    /// The width of the caller's ABI: 32 or 64.
    pub bits: u8,
    /// The six registers that can hold arguments.
    pub args: [u64; 6],
    /// What it returned, or null if it never did.
    pub result: Option<i64>,
    /// The name of the place that made it, if that is known.
    pub symbol: Option<String>,
    /// Its arguments, each read as its type.
    #[schemars(with = "Vec<serde_json::Value>")]
    pub decoded: &'a [Value],
    /// The name of its error, such as `ENOENT`, if it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// With `--sessions`, the number of the connection that it used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<u64>,
    /// `decree`, for a call of a DECREE program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abi: Option<&'static str>,
    /// The call that `socketcall` or `ipc` stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subcall: Option<&'static str>,
    /// True if `--string-limit` left out a part of `decoded`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    /// The position of the interrupted call that this one restarts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarts: Option<u64>,
}

impl<'a> CallDetails<'a> {
    /// For a call that is finished.
    pub fn new(decoded: &'a Call, call: &SystemCall, restarts: Option<u64>) -> Self {
        Self {
            name: decoded.outer.name_for(call),
            number: call.number,
            bits: if call.abi == Abi::X86_64 { 64 } else { 32 },
            args: call.args,
            result: call.result,
            symbol: call.location.as_ref().map(ToString::to_string),
            decoded: &decoded.arguments,
            error: error(call).map(error_name),
            session: decoded.session,
            abi: (call.abi == Abi::Decree).then_some("decree"),
            subcall: Some(decoded.inner.name).filter(|&name| name != decoded.outer.name),
            cut: decoded.arguments.iter().any(Value::is_cut),
            restarts,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct OperationDetails<'a> {
    /// The name of io_uring's operation, in lower case and without `IORING_OP_`.
    pub name: &'static str,
    /// Its number.
    pub opcode: u8,
    /// Its arguments, each read as its type, in the order of the system call that it is like.
    #[schemars(with = "Vec<serde_json::Value>")]
    pub decoded: &'a [Value],
    /// Its result, or null if none was seen.
    pub result: Option<i32>,
    /// What the program knows the result by.
    pub user_data: u64,
    /// The name of its error, such as `ENOENT`, if it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Its `IOSQE_` flags, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flags: Option<String>,
    /// True if the kernel's own thread took it from the ring, under SQPOLL.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub polled: bool,
    /// The ID of the thread that completed it, if that is another of the same process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_by: Option<u32>,
    /// True if it is a multishot operation, and may have further results.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub more: bool,
    /// With `--sessions`, the number of the connection that it used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<u64>,
    /// True if `--string-limit` left out a part of `decoded`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
}

impl<'a> OperationDetails<'a> {
    pub fn new(decoded: &'a Call, completion: &Completion) -> Self {
        let operation = &completion.operation;
        let failure = completion.result.filter(|&result| result < 0);
        let thread = completion.thread.as_ref().map(|thread| thread.tid);
        Self {
            name: decoded.outer.name,
            opcode: operation.entry.0[0],
            decoded: &decoded.arguments,
            result: completion.result,
            user_data: operation.entry.user_data(),
            error: failure.map(|result| error_name(result.wrapping_neg())),
            flags: operation.entry.flags().map(|flags| flags.to_string()),
            polled: operation.is_polled,
            completed_by: thread.filter(|&tid| tid != operation.task.tid),
            more: !completion.is_last,
            session: decoded.session,
            cut: decoded.arguments.iter().any(Value::is_cut),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct SignalDetails {
    /// The name of the signal, such as `SIGCHLD`.
    pub signal: String,
    /// The fields of its `siginfo_t`.
    #[schemars(with = "serde_json::Value")]
    pub info: Value,
}

#[derive(Serialize, JsonSchema)]
pub struct ExitDetails {
    /// The status that the thread exited with, or null if a signal killed it.
    pub status: Option<u8>,
    /// The name of that signal, or null.
    pub signal: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct SummaryDetails {
    /// The name of a call, or `total`.
    pub name: &'static str,
    /// How often it was made.
    pub calls: u64,
    /// How often it failed.
    pub errors: u64,
}
