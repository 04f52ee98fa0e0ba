//! The SHA-256 digests by which a container image names its parts.

use std::io::{self, Read};

use serde::Deserialize;
use sha2::{Digest as _, Sha256};

use crate::rootfs::Problem;

/// A SHA-256 hash, in hexadecimal.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    /// Tools name a file `HASH`, `HASH.json`, `sha256:HASH` and so on.
    pub fn in_name(path: &str) -> Option<Self> {
        let name = path.rsplit('/').next()?;
        name.split(|letter: char| !letter.is_ascii_hexdigit())
            .find(|hex| hex.len() == 64)
            .map(|hex| Self(hex.into()))
    }

    pub fn hex(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let digest =
            Self::in_name(&text).filter(|digest| text.strip_prefix("sha256:") == Some(&digest.0));
        digest.ok_or_else(|| format!("{text:.80} is not a SHA-256 digest"))
    }
}

/// Hashes what is read through it.
pub struct Hashing<R>(R, Sha256);

impl<R> Hashing<R> {
    pub fn new(reader: R) -> Self {
        Self(reader, Sha256::new())
    }

    pub fn check(self, expected: &Digest) -> Result<(), Problem> {
        if format!("{:x}", self.1.finalize()) != expected.0 {
            return Err(Problem::damaged("its contents do not match its digest"));
        }
        Ok(())
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.update(&buffer[..length]);
        Ok(length)
    }
}
