//! Showing how two endings differ.

use std::collections::BTreeMap;
use std::fmt::Write;

use reprise_pc::cpu::bits::gpr;

use crate::machine::{Case, Context, DATA, Ending};

/// How many kinds of failure are shown in full.
const SHOWN: usize = 25;

type Named<'a> = (&'a str, &'a Ending);

#[derive(Default)]
pub struct Report {
    /// For each kind of failure, how many there were, and the description of the shortest.
    failures: BTreeMap<String, (usize, usize, String)>,
}

impl Report {
    pub fn compare(&mut self, case: &Case, expected: Named, actual: Named) {
        if expected.1 == actual.1 {
            return;
        }
        let kind = format!("{} ({}-bit, {})", case.name, case.mode.bitness(), actual.0);
        let (count, len, text) =
            self.failures
                .entry(kind)
                .or_insert((0, usize::MAX, String::new()));
        *count += 1;
        if case.code.len() < *len {
            *len = case.code.len();
            *text = describe(case, expected, actual);
        }
    }

    pub fn conclude(self) {
        for (kind, (_, _, text)) in self.failures.iter().take(SHOWN) {
            println!("{kind}:\n{text}");
        }
        let counts: Vec<_> = self
            .failures
            .iter()
            .map(|(kind, (count, ..))| format!("{kind}: {count}"))
            .collect();
        assert!(
            counts.is_empty(),
            "{} kinds of case differ:\n{}",
            counts.len(),
            counts.join("\n")
        );
    }
}

fn fields(context: &Context) -> Vec<(String, u128)> {
    let fpu = &context.fpu;
    let named = [
        ("rip", context.rip),
        ("rflags", context.rflags),
        ("fcw", fpu.control.into()),
        ("fsw", fpu.status.into()),
        ("ftw", fpu.tags.into()),
        ("fop", fpu.last_opcode.into()),
        ("fip", fpu.last_instruction),
        ("fdp", fpu.last_operand),
        ("mxcsr", fpu.mxcsr.into()),
    ];
    let named = gpr::NAMES.into_iter().zip(context.gpr).chain(named);
    (named.map(|(name, value)| (name.into(), value.into())))
        .chain(
            (0..)
                .zip(fpu.st)
                .map(|(index, value)| (format!("st{index}"), value)),
        )
        .chain(
            (0..)
                .zip(fpu.xmm)
                .map(|(index, value)| (format!("xmm{index}"), value)),
        )
        .chain(
            (0..)
                .zip(fpu.upper)
                .map(|(index, value)| (format!("ymm{index}h"), value)),
        )
        .collect()
}

fn describe(case: &Case, (expected_name, expected): Named, (actual_name, actual): Named) -> String {
    let mut text = format!("{case}  from");
    for (name, value) in fields(&case.start) {
        write!(text, " {name}={value:x}").unwrap();
    }
    if let Some(address) = case.operand.filter(|address| DATA.contains(address)) {
        let bytes = case.data[(address - DATA.start) as usize..].iter().take(16);
        let value = bytes.rfold(0, |all, &byte| all << 8 | u128::from(byte));
        write!(text, " [{address:x}]={value:032x}").unwrap();
    }
    let vector = expected.vector;
    let rip = expected.context.rip;
    writeln!(
        text,
        "\n  {expected_name} ends with vector {vector} at {rip:x}"
    )
    .unwrap();

    let mut row = |name: &str, was: u128, expected: u128, actual: u128| {
        if expected != actual {
            writeln!(
                text,
                "  ! {name}: was {was:x}, {expected_name} {expected:x}, {actual_name} {actual:x}"
            )
            .unwrap();
        }
    };
    row("vector", 0, expected.vector.into(), actual.vector.into());
    let [start, left, right] = [&case.start, &expected.context, &actual.context].map(fields);
    for (((name, was), left), right) in start.iter().zip(left).zip(right) {
        row(name, *was, left.1, right.1);
    }
    let line = |data: &[u8], at: usize| bytemuck::pod_read_unaligned::<u128>(&data[at..][..16]);
    let lines = (0..case.data.len())
        .step_by(16)
        .filter(|&at| line(&expected.data, at) != line(&actual.data, at));
    for at in lines.take(4) {
        let name = format!("[{:x}]", DATA.start + at as u64);
        row(
            &name,
            line(&case.data, at),
            line(&expected.data, at),
            line(&actual.data, at),
        );
    }
    text
}
