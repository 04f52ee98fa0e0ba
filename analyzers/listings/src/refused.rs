//! Finds the instruction for which a program got SIGILL, if a newer CPU would have run it.

use iced_x86::{Decoder, DecoderOptions, EncodingKind};
use reprise_pass::{Action, Event, Findings, Guest, Pass, Rings, Subscriptions};

const INVALID_OPCODE: u8 = 6;

pub struct Refusal {
    pub program: String,
    pub mnemonic: String,
    /// As CPUID names it, such as `AVX2`.
    pub feature: String,
    /// Whether x86-64-v3 has that.
    pub is_in_v3: bool,
}

#[derive(Default)]
pub struct LastRefusal(pub Option<Refusal>);

impl Pass for LastRefusal {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            exceptions: Rings::USER,
            ..Subscriptions::default()
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, _: &mut Findings) {
        use iced_x86::CpuidFeature::{AVX, AVX2, F16C, FMA, XSAVE};
        let Event::Exception(step) = event else {
            return;
        };
        let Action::Exception {
            vector: INVALID_OPCODE,
            ..
        } = step.action
        else {
            return;
        };
        let mut bytes = [0; 15];
        let length = guest.read_user(step.pc(), &mut bytes);
        let insn = Decoder::new(step.bitness, &bytes[..length], DecoderOptions::NONE).decode();
        let Some(&feature) = insn.cpuid_features().last() else {
            return;
        };
        let is_in_v3 = [AVX, AVX2, F16C, FMA, XSAVE].contains(&feature);
        // The rest are mostly traps that the program set itself, such as UD2.
        let is_newer = is_in_v3 || insn.encoding() != EncodingKind::Legacy;
        self.0 = guest.task().filter(|_| is_newer).map(|task| Refusal {
            program: task.comm.to_string(),
            mnemonic: format!("{:?}", insn.mnemonic()).to_uppercase(),
            feature: format!("{feature:?}"),
            is_in_v3,
        });
    }
}
