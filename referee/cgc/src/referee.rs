//! The referee's side of a negotiation, and its verdict.

use reprise_decree::{Claim, Generator, Negotiation, REGISTERS, Refusal, Seed, Verdict};

use crate::poll::Negotiator;
use crate::{Crash, Outcome, Registers};

pub(crate) struct Referee {
    generator: Generator,
    pub asked: Vec<u8>,
    pub answered: Vec<u8>,
}

impl Referee {
    pub fn new(seed: &Seed) -> Self {
        Self {
            generator: Generator::new(seed),
            asked: Vec::new(),
            answered: Vec::new(),
        }
    }

    /// Takes more of what the PoV says, and returns what to answer now, or why to hang up.
    pub fn hear(&mut self, bytes: &[u8]) -> Result<&[u8], Refusal> {
        self.asked
            .extend(bytes.iter().take(Claim::MAX_SIZE - self.asked.len()));
        let words = match Claim::parse(&self.asked) {
            Err(Refusal::Protocol) => return Ok(&[]),
            Ok(_) if !self.answered.is_empty() => return Ok(&[]),
            Ok(Claim::Type1 {
                ip_mask,
                register_mask,
                ..
            }) => {
                vec![self.draw(ip_mask), self.draw(register_mask)]
            }
            Ok(Claim::Type2) => Claim::SECRET.into(),
            Err(refusal) => return Err(refusal),
        };
        self.answered = words.into_iter().flat_map(u32::to_le_bytes).collect();
        Ok(&self.answered)
    }

    pub fn negotiation(&self) -> Result<Negotiation, Refusal> {
        Negotiation::parse(&self.asked, &self.answered)
    }

    fn draw(&mut self, mask: u32) -> u32 {
        u32::from_le_bytes([(); 4].map(|()| self.generator.byte())) & mask
    }

    /// For a script, which speaks in words.
    fn ask<const N: usize>(&mut self, words: &[u32]) -> Option<[u32; N]> {
        let answer = self
            .hear(
                &words
                    .iter()
                    .flat_map(|word| word.to_le_bytes())
                    .collect::<Vec<_>>(),
            )
            .ok()?;
        Some(answer.as_chunks().0.first_chunk()?.map(u32::from_le_bytes))
    }
}

impl Negotiator for Referee {
    fn type1(&mut self, ip_mask: u32, register_mask: u32, register: u32) -> Option<[u32; 2]> {
        self.ask(&[1, ip_mask, register_mask, register])
    }

    fn type2(&mut self) -> Option<[u32; 3]> {
        self.ask(&[2])
    }

    fn submit(&mut self, bytes: &[u8]) {
        // What is wrong with it shows in the verdict.
        let _ = self.hear(bytes);
    }
}

/// A PoV of the qualifier's kind has no `negotiation`. `seed` is the set's.
pub(crate) fn judge(
    negotiation: Option<Result<Negotiation, Refusal>>,
    outcome: &Outcome,
    seed: &Seed,
) -> Verdict {
    let crashes = || {
        outcome
            .crashes()
            .map(|(_, crash)| crash)
            .filter(|crash| crash.is_proof())
    };
    let uncrashed = || match &outcome.blocked {
        Some(rule) => format!("the IDS rule \"{rule}\" blocked it"),
        None => "no binary died of SIGSEGV, SIGILL or SIGBUS".into(),
    };
    let proven = match negotiation {
        None => crashes()
            .next()
            .map(|_| Verdict::Crash)
            .ok_or_else(uncrashed),
        Some(Err(refusal)) => Err(refusal.to_string()),
        Some(Ok(Negotiation::Type2 { submitted })) => {
            match seed
                .flag_page()
                .array_windows()
                .any(|&part| part == submitted)
            {
                true => Ok(Verdict::Type2),
                false => Err(format!(
                    "the bytes {:08x} are not in the flag page",
                    u32::from_be_bytes(submitted)
                )),
            }
        }
        Some(Ok(Negotiation::Type1 {
            ip_mask,
            register_mask,
            register,
            ip,
            value,
        })) => {
            let check = |crash: &Crash| {
                let Registers { eip, general } =
                    crash.registers.ok_or("the crash left no registers")?;
                let register = usize::from(register);
                compare("eip", eip, ip_mask, ip)?;
                compare(REGISTERS[register], general[register], register_mask, value)
                    .map(|()| Verdict::Type1)
            };
            crashes()
                .map(check)
                .reduce(Result::or)
                .unwrap_or_else(|| Err(uncrashed()))
        }
    };
    proven.unwrap_or_else(Verdict::Failed)
}

fn compare(name: &str, found: u32, mask: u32, agreed: u32) -> Result<(), String> {
    match found & mask == agreed {
        true => Ok(()),
        false => Err(format!(
            "{name} was {found:#010x}, and {agreed:#010x} was agreed under the mask {mask:#010x}"
        )),
    }
}
