//! What the loader is told, as the arguments that follow the executable's path.

use crate::Seed;

/// A program's part in a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The binary at this place in its set, from 0.
    Challenge(u8),
    Pov,
}

/// Linux keeps any personality, and gives these no meaning.
const POV: u32 = 0xc0;
const FIRST_CHALLENGE: u32 = 0xc1;

impl Role {
    pub const MAX_CHALLENGES: usize = 32;

    /// The Linux personality that marks a DECREE process, as it did on the contest's kernel.
    pub fn personality(self) -> u32 {
        match self {
            Self::Challenge(index) => FIRST_CHALLENGE + u32::from(index),
            Self::Pov => POV,
        }
    }

    pub fn of_personality(personality: u32) -> Option<Self> {
        match personality.wrapping_sub(FIRST_CHALLENGE) as usize {
            index @ ..Self::MAX_CHALLENGES => Some(Self::Challenge(index as u8)),
            _ => (personality == POV).then_some(Self::Pov),
        }
    }
}

/// The settings for one program of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    pub role: Role,
    pub seed: Seed,
    /// How many bytes of the generator's stream to drop after the flag page.
    pub skip: u32,
    /// The most that one call moves, or 0.
    pub max_transmit: u32,
    pub max_receive: u32,
}

impl Launch {
    #[cfg(not(freestanding))]
    pub fn arguments(&self) -> Vec<String> {
        let numbers = [
            self.role.personality(),
            self.skip,
            self.max_transmit,
            self.max_receive,
        ];
        [self.seed.to_string()]
            .into_iter()
            .chain(numbers.map(|number| number.to_string()))
            .collect()
    }

    pub fn parse<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Option<Self> {
        let seed = arguments.next()?.parse().ok()?;
        let mut number = || arguments.next()?.parse().ok();
        let role = Role::of_personality(number()?)?;
        Some(Self {
            role,
            seed,
            skip: number()?,
            max_transmit: number()?,
            max_receive: number()?,
        })
    }
}
