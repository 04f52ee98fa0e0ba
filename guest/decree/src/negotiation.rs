//! What a proof of vulnerability and the referee say to each other, in 32-bit words.

use crate::{FLAG_PAGE, PAGE_SIZE, REGISTERS};

const MIN_BITS: u32 = 20;

/// What a PoV sets out to prove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// That it can crash the set with these bits of EIP and of one of the [`REGISTERS`] under its
    /// control.
    Type1 {
        ip_mask: u32,
        register_mask: u32,
        register: u8,
    },
    /// That it can learn four bytes of the flag page.
    Type2,
}

/// An exchange that went through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Negotiation {
    Type1 {
        ip_mask: u32,
        register_mask: u32,
        register: u8,
        ip: u32,
        value: u32,
    },
    Type2 {
        submitted: [u8; 4],
    },
}

/// Why a negotiation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("protocol: the PoV did not finish its exchange with the referee")]
    Protocol,
    #[error("invalid type: the PoV asked for type {0}, and there are only 1 and 2")]
    InvalidType(u32),
    #[error("bits: the mask {0:#010x} has fewer than {MIN_BITS} bits set")]
    Bits(u32),
    #[error("invalid register: the PoV asked for number {0}, and they go from 0 to 7")]
    Register(u32),
}

fn word(bytes: &[u8], index: usize) -> Result<u32, Refusal> {
    bytes
        .as_chunks()
        .0
        .get(index)
        .copied()
        .map(u32::from_le_bytes)
        .ok_or(Refusal::Protocol)
}

impl Claim {
    /// The most that a PoV has to say.
    pub const MAX_SIZE: usize = 16;
    /// The referee's answer to [`Claim::Type2`]: where the secret is, its size, and how much to
    /// submit.
    pub const SECRET: [u32; 3] = [FLAG_PAGE.start, PAGE_SIZE, 4];

    /// Reads all that the PoV has said so far. After [`Refusal::Protocol`], more may yet make a
    /// claim of it.
    pub fn parse(asked: &[u8]) -> Result<Self, Refusal> {
        match word(asked, 0)? {
            1 => {
                let ip_mask = word(asked, 1)?;
                let register_mask = word(asked, 2)?;
                let register = word(asked, 3)?;
                match [ip_mask, register_mask]
                    .into_iter()
                    .find(|mask| mask.count_ones() < MIN_BITS)
                {
                    Some(thin) => Err(Refusal::Bits(thin)),
                    None if register as usize >= REGISTERS.len() => {
                        Err(Refusal::Register(register))
                    }
                    None => Ok(Self::Type1 {
                        ip_mask,
                        register_mask,
                        register: register as u8,
                    }),
                }
            }
            2 => Ok(Self::Type2),
            other => Err(Refusal::InvalidType(other)),
        }
    }
}

impl Negotiation {
    /// Reads all that the PoV said, and all that the referee did.
    pub fn parse(asked: &[u8], answered: &[u8]) -> Result<Self, Refusal> {
        Ok(match Claim::parse(asked)? {
            Claim::Type1 {
                ip_mask,
                register_mask,
                register,
            } => Self::Type1 {
                ip_mask,
                register_mask,
                register,
                ip: word(answered, 0)?,
                value: word(answered, 1)?,
            },
            Claim::Type2 => Self::Type2 {
                submitted: word(asked, 1)?.to_le_bytes(),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_is_refused_for_its_first_fault() {
        let claim = |words: &[u32]| {
            Claim::parse(
                &words
                    .iter()
                    .flat_map(|word| word.to_le_bytes())
                    .collect::<Vec<_>>(),
            )
        };
        let thin = 0x7_ffff;
        let enough = 0xf_ffff;
        assert_eq!(claim(&[1, enough, enough]), Err(Refusal::Protocol));
        assert_eq!(claim(&[3]), Err(Refusal::InvalidType(3)));
        assert_eq!(claim(&[1, enough, thin, 8]), Err(Refusal::Bits(thin)));
        assert_eq!(claim(&[1, enough, enough, 8]), Err(Refusal::Register(8)));
        assert_eq!(
            claim(&[1, enough, !0, 7]),
            Ok(Claim::Type1 {
                ip_mask: enough,
                register_mask: !0,
                register: 7
            })
        );
        assert_eq!(
            Negotiation::parse(&[2, 0, 0, 0, 1, 2, 3], &[]),
            Err(Refusal::Protocol)
        );
    }
}
