//! The contest's rules, applied to what the replay showed.

use reprise_decree::{Negotiation, REGISTERS, Refusal, Verdict};
use reprise_pass::{Finding, NoDetails, Severity, finding_kinds};
use schemars::JsonSchema;
use serde::Serialize;

use super::Session;
use super::flag_page::PROOF;
use crate::crashes::Crash;

finding_kinds!("pov-classify":
    "verdict" => PovVerdict,
    "verdict-differs" => NoDetails,
    "negotiation" => Agreement,
);

#[derive(Serialize, JsonSchema)]
struct PovVerdict<'a> {
    /// `type1`, `type2`, `crash`, `exhaustion` or `failed`.
    class: &'static str,
    /// The live referee's verdict, if the trace has one.
    live: Option<&'a str>,
    /// Whether the replay bears that out.
    agrees: Option<bool>,
}

/// What a PoV and the referee agreed on.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Agreement {
    Type1 {
        /// The PoV's type, which is 1.
        r#type: u8,
        /// The bits of EIP that it must control.
        ip_mask: u32,
        /// What those must be at the crash.
        ip: u32,
        /// The other register that it must control.
        register: &'static str,
        /// The bits of that register.
        register_mask: u32,
        /// What those must be.
        value: u32,
    },
    Type2 {
        /// The PoV's type, which is 2.
        r#type: u8,
        /// The four bytes that it says are in the flag page, in hexadecimal.
        submitted: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Type1,
    /// The submitted bytes are at this offset of the flag page.
    Type2(usize),
    /// Without the control that Type 1 asks for.
    Crash,
    Exhaustion,
    Failed,
}

impl Class {
    /// Its name in the `class` field, and in the message.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Type1 => ("type1", "Type 1"),
            Self::Type2(_) => ("type2", "Type 2"),
            Self::Crash => ("crash", "crash without control"),
            Self::Exhaustion => ("exhaustion", "resource exhaustion"),
            Self::Failed => ("failed", "failed"),
        }
    }
}

pub struct Judgement<'a> {
    pub class: Class,
    why: String,
    /// The crash that comes nearest to what was agreed.
    pub crash: Option<&'a Crash>,
    /// Whether the referee should have given a point.
    scores: bool,
}

impl Session {
    /// A poll, and a PoV of the qualifier's kind, have no `negotiation`.
    pub(super) fn judge(
        &self,
        negotiation: Option<Result<Negotiation, Refusal>>,
        blocked: Option<&str>,
    ) -> Judgement<'_> {
        let agreed = negotiation.and_then(Result::ok);
        let crash = self
            .crashes
            .iter()
            .rev()
            .max_by_key(|crash| (crash.is_proof(), control(crash, agreed)));
        let died = |crash: &Crash| {
            format!(
                "the program died of {} at {}",
                crash.signal, crash.site.code
            )
        };
        let (class, why) = match (negotiation, crash) {
            (Some(Err(refusal)), _) => (Class::Failed, refusal.to_string()),
            (Some(Ok(Negotiation::Type2 { submitted })), _) => self.judge_submission(submitted),
            (Some(Ok(Negotiation::Type1 { register, .. })), Some(crash)) => {
                let name = REGISTERS[usize::from(register)];
                let value = crash.registers[usize::from(register)] as u32;
                match control(crash, agreed) {
                    [true, true] => (
                        Class::Type1,
                        format!("{}, with eip and {name} as agreed", died(crash)),
                    ),
                    [true, false] => (
                        Class::Failed,
                        format!("eip is as agreed, but {name} is {value:#010x}"),
                    ),
                    _ => (
                        Class::Crash,
                        format!("{}, which is not what was agreed", died(crash)),
                    ),
                }
            }
            (None, Some(crash)) => (Class::Crash, died(crash)),
            (_, None) => (Class::Failed, "no binary crashed".into()),
        };
        let (class, why) = match (class, blocked, self.exhaustion.first()) {
            (Class::Failed, Some(rule), _) => (
                class,
                format!("the IDS rule \"{rule}\" blocked the PoV, and {why}"),
            ),
            (Class::Failed, _, Some(exhaustion)) if crash.is_none() => {
                (Class::Exhaustion, exhaustion.message.clone())
            }
            _ => (class, why),
        };
        let qualifies = negotiation.is_none() && crash.is_some_and(Crash::is_proof);
        Judgement {
            class,
            why,
            crash,
            scores: qualifies || matches!(class, Class::Type1 | Class::Type2(_)),
        }
    }

    fn judge_submission(&self, submitted: [u8; PROOF]) -> (Class, String) {
        match self.flag_page.offset_of(submitted) {
            None => (
                Class::Failed,
                "the submitted bytes are not in the flag page".into(),
            ),
            Some(offset) if self.flag_page.has_read(offset) => (
                Class::Type2(offset),
                format!(
                    "the PoV submitted bytes {offset}-{} of the flag page",
                    offset + PROOF - 1
                ),
            ),
            Some(_) => (
                Class::Failed,
                "the submitted bytes are right, but guessed: no binary ever read them".into(),
            ),
        }
    }
}

/// Whether a crash has EIP as agreed, and whether it has the register.
fn control(crash: &Crash, agreed: Option<Negotiation>) -> [bool; 2] {
    match agreed.filter(|_| crash.is_proof()) {
        Some(Negotiation::Type1 {
            ip_mask,
            register_mask,
            register,
            ip,
            value,
        }) => [
            crash.site.code.address.0 as u32 & ip_mask == ip,
            crash.registers[usize::from(register)] as u32 & register_mask == value,
        ],
        _ => [false; 2],
    }
}

impl Judgement<'_> {
    /// The verdict, and whatever sets it apart from the `live` one.
    pub fn findings(&self, at: u64, live: Option<&Verdict>) -> impl Iterator<Item = Finding> {
        let (name, title) = self.class.names();
        let agrees = live.map(|live| match live {
            Verdict::Failed(_) => !self.scores,
            proven => self.scores && proven.name() == name,
        });
        let severity = if self.class == Class::Failed && self.crash.is_none() {
            Severity::Info
        } else {
            Severity::Alert
        };
        let verdict = Finding::new("verdict", severity, at, format!("{title}: {}", self.why))
            .of(self.crash.and_then(|crash| crash.site.task.as_ref()))
            .with_details(PovVerdict {
                class: name,
                live: live.map(Verdict::name),
                agrees,
            });
        let differs = live.filter(|_| agrees == Some(false)).map(|live| {
            let message = format!("the replay contradicts the live verdict, which was {live}");
            Finding::new("verdict-differs", Severity::Alert, at, message)
        });
        [verdict].into_iter().chain(differs)
    }
}

pub fn describe(negotiation: Negotiation, at: u64) -> Finding {
    let finding = |message| Finding::new("negotiation", Severity::Info, at, message);
    match negotiation {
        Negotiation::Type1 {
            ip_mask,
            register_mask,
            register,
            ip,
            value,
        } => {
            let register = REGISTERS[usize::from(register)];
            let message = format!(
                "agreed: eip & {ip_mask:#010x} = {ip:#010x}, \
                 {register} & {register_mask:#010x} = {value:#010x}"
            );
            finding(message).with_details(Agreement::Type1 {
                r#type: 1,
                ip_mask,
                ip,
                register,
                register_mask,
                value,
            })
        }
        Negotiation::Type2 { submitted } => {
            let submitted = format!("{:08x}", u32::from_be_bytes(submitted));
            finding(format!("submitted: {submitted}")).with_details(Agreement::Type2 {
                r#type: 2,
                submitted,
            })
        }
    }
}
