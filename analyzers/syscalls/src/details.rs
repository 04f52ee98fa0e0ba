//! The fields of this pass's findings.

use std::borrow::Cow;

use reprise_pass::syscalls::{Call, Value, error, error_name};
use reprise_pass::{Abi, SystemCall, finding_kinds};
use schemars::JsonSchema;
use serde::Serialize;

finding_kinds!("syscalls":
    "syscall" => CallDetails,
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
