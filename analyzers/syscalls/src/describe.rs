//! The fields of a call's finding.

use reprise_pass::syscalls::{Call, Value, error, error_name};
use reprise_pass::{Abi, Finding, SystemCall};

/// Adds the fields that programs read, once the call is finished.
pub fn describe(decoded: Call, call: &SystemCall, finding: Finding) -> Finding {
    let mut finding = finding
        .with("name", decoded.outer.name_for(call))
        .with("number", call.number)
        .with("bits", if call.abi == Abi::X86_64 { 64 } else { 32 })
        .with("args", call.args.as_slice())
        .with("result", call.result)
        .with("symbol", call.location.as_ref().map(ToString::to_string));
    let rare = [
        ("error", error(call).map(|number| error_name(number).into())),
        ("session", decoded.session.map(Into::into)),
        ("abi", (call.abi == Abi::Decree).then(|| "decree".into())),
        (
            "subcall",
            (decoded.inner.name != decoded.outer.name).then(|| decoded.inner.name.into()),
        ),
        (
            "cut",
            decoded
                .arguments
                .iter()
                .any(Value::is_cut)
                .then_some(true.into()),
        ),
    ];
    finding.details.extend(
        rare.into_iter()
            .filter_map(|(field, value)| Some((field.into(), value?))),
    );
    finding.with("decoded", decoded.arguments)
}
