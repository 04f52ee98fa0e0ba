//! The referee's side of a negotiation, and its verdict.

use reprise_decree::{Claim, Generator, Negotiation, REGISTERS, Refusal, Seed, Verdict};

use crate::poll::Negotiator;
use crate::{Crash, Outcome, Registers};

/// Negotiates with one PoV, and keeps the bytes that each side has sent.
pub(crate) struct Referee {
    generator: Generator,
    pub request: Vec<u8>,
    pub response: Vec<u8>,
}

impl Referee {
    pub fn new(seed: &Seed) -> Self {
        Self {
            generator: Generator::new(seed),
            request: Vec::new(),
            response: Vec::new(),
        }
    }

    /// Takes more bytes from the PoV. Returns what to answer now, or why to hang up.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<&[u8], Refusal> {
        self.request
            .extend(bytes.iter().take(Claim::MAX_SIZE - self.request.len()));
        let words = match Claim::parse(&self.request) {
            Err(Refusal::Protocol) => return Ok(&[]),
            Ok(_) if !self.response.is_empty() => return Ok(&[]),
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
        self.response = words.into_iter().flat_map(u32::to_le_bytes).collect();
        Ok(&self.response)
    }

    /// What has been agreed so far.
    pub fn negotiation(&self) -> Result<Negotiation, Refusal> {
        Negotiation::parse(&self.request, &self.response)
    }

    /// Draws a random value within the mask.
    fn draw(&mut self, mask: u32) -> u32 {
        u32::from_le_bytes([(); 4].map(|()| self.generator.byte())) & mask
    }

    /// Like [`receive`](Self::receive), in 32-bit words, for a PoV in XML.
    fn exchange<const N: usize>(&mut self, words: &[u32]) -> Option<[u32; N]> {
        let request = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        let answer = self.receive(&request).ok()?;
        Some(answer.as_chunks().0.first_chunk()?.map(u32::from_le_bytes))
    }
}

impl Negotiator for Referee {
    fn type1(&mut self, ip_mask: u32, register_mask: u32, register: u32) -> Option<[u32; 2]> {
        self.exchange(&[1, ip_mask, register_mask, register])
    }

    fn type2(&mut self) -> Option<[u32; 3]> {
        self.exchange(&[2])
    }

    fn submit(&mut self, bytes: &[u8]) {
        // What is wrong with it shows in the verdict.
        let _ = self.receive(bytes);
    }
}

/// Decides whether a throw proved what it claimed. A PoV of the qualifier's kind has no
/// `negotiation`, and need only cause a crash. `seed` is the set's, and gives its flag page.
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
    let no_crash = || match &outcome.blocked {
        Some(rule) => format!("the IDS rule \"{rule}\" blocked it"),
        None => "no binary died of SIGSEGV, SIGILL or SIGBUS".into(),
    };
    let proven = match negotiation {
        None => crashes()
            .next()
            .map(|_| Verdict::Crash)
            .ok_or_else(no_crash),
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
                .unwrap_or_else(|| Err(no_crash()))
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
