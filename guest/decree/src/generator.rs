//! A program's randomness: ANSI X9.31 over AES-128, as one stream of bytes.

use core::fmt;
use core::str::FromStr;

use aes::Aes128;
use aes::cipher::{BlockCipherEncrypt, KeyInit};

const BLOCK: usize = 16;

/// The generator's V, key and counter. It is written as 96 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seed(pub [u8; 48]);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SeedError {
    #[error("a seed is 96 hex digits, and this has {found:?} at offset {offset}")]
    Digit { offset: usize, found: char },
    #[error("a seed is 96 hex digits, and this has {0}")]
    Length(usize),
}

impl FromStr for Seed {
    type Err = SeedError;

    fn from_str(text: &str) -> Result<Self, SeedError> {
        let digits = text.trim();
        let mut seed = [0; 48];
        if let Some((offset, found)) = digits
            .char_indices()
            .find(|(_, digit)| !digit.is_ascii_hexdigit())
        {
            return Err(SeedError::Digit { offset, found });
        }
        hex::decode_to_slice(digits, &mut seed).map_err(|_| SeedError::Length(digits.len()))?;
        Ok(Self(seed))
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl Seed {
    /// The first page of its stream.
    pub fn flag_page(&self) -> [u8; crate::PAGE_SIZE as usize] {
        let mut page = [0; _];
        Generator::new(self).fill(&mut page);
        page
    }
}

pub struct Generator {
    cipher: Aes128,
    state: u128,
    counter: u128,
    block: [u8; BLOCK],
    used: usize,
}

impl Generator {
    pub fn new(Seed(seed): &Seed) -> Self {
        let [state, key, counter] = [0, 1, 2].map(|part| seed.as_chunks().0[part]);
        let [state, counter] = [state, counter].map(u128::from_be_bytes);
        Self {
            cipher: Aes128::new(&key.into()),
            state,
            counter,
            block: [0; BLOCK],
            used: BLOCK,
        }
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        bytes.fill_with(|| self.byte());
    }

    pub fn byte(&mut self) -> u8 {
        if self.used == BLOCK {
            let stamp = self.encrypt(self.counter);
            let output = self.encrypt(stamp ^ self.state);
            self.state = self.encrypt(output ^ stamp);
            self.counter = self.counter.wrapping_add(1);
            self.block = output.to_be_bytes();
            self.used = 0;
        }
        self.used += 1;
        self.block[self.used - 1]
    }

    fn encrypt(&self, value: u128) -> u128 {
        let mut block = value.to_be_bytes().into();
        self.cipher.encrypt_block(&mut block);
        u128::from_be_bytes(block.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUBLISHED: &str = "35cc0ea481fc8a4f5f05c7d4667233b2f7d36762b9915f1ed585eb8e91700eb2259e67249288597a4d61e7c0e690afae";

    #[test]
    fn it_matches_the_published_vector() {
        let mut generator = Generator::new(&PUBLISHED.parse().unwrap());
        let mut stream = vec![0; 10_000 * BLOCK];
        stream
            .chunks_mut(7)
            .for_each(|request| generator.fill(request));
        let block = |number: usize| hex::encode(&stream[(number - 1) * BLOCK..][..BLOCK]);
        assert_eq!(block(1), "15f013af5a8e9df9a8e37500edaeac43");
        assert_eq!(block(2), "a9d74bb1c90a222adc398546d64879cf");
        assert_eq!(block(10_000), "26a6b3d33b8e7e68b75d9630ec036314");
    }

    #[test]
    fn a_seed_reads_in_either_case_or_says_what_is_wrong() {
        assert_eq!(
            format!("{}\r\n", PUBLISHED.to_uppercase())
                .parse::<Seed>()
                .unwrap()
                .to_string(),
            PUBLISHED
        );
        assert_eq!(PUBLISHED[1..].parse::<Seed>(), Err(SeedError::Length(95)));
        assert_eq!(
            "0x12".parse::<Seed>(),
            Err(SeedError::Digit {
                offset: 1,
                found: 'x'
            })
        );
    }
}
