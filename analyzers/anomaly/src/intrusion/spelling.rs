//! How a baseline writes the words that it counts.

use serde::{Deserialize, Serialize};

use crate::intrusion::traits::Trait;

/// Of a digest, in hexadecimal digits.
const DIGEST_LENGTH: usize = 12;

/// A baseline's own random key. With it, no table that was made beforehand reverses a digest, and
/// two baselines cannot be compared.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Key([u8; blake3::KEY_LEN]);

impl From<Key> for String {
    fn from(Key(bytes): Key) -> Self {
        blake3::Hash::from(bytes).to_string()
    }
}

impl TryFrom<String> for Key {
    type Error = blake3::HexError;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        Ok(Self(blake3::Hash::from_hex(digits)?.into()))
    }
}

impl Key {
    pub fn random() -> Result<Self, getrandom::Error> {
        let mut key = [0; blake3::KEY_LEN];
        getrandom::fill(&mut key)?;
        Ok(Self(key))
    }

    /// What stands for a word. Only words that neither the client nor the guest chose stay as they
    /// are, and single marks and codes, which a digest could not hide.
    pub fn spell(&self, of: Trait, word: &str) -> String {
        match of {
            Trait::Command | Trait::Term => self.digest(&word.to_ascii_lowercase()),
            Trait::Habit => {
                let (command, login) = word.split_once(' ').unwrap_or((word, ""));
                // One name in 256 fits a group, so that guesses at a user's cannot be confirmed.
                let group = blake3::hash(login.as_bytes()).as_bytes()[0];
                self.digest(&format!("{} {group}", command.to_ascii_lowercase()))
            }
            Trait::Program => self.digest(word),
            Trait::Folder => self.digest(&without_numbers(word)),
            Trait::Use => {
                let (what, user) = word.rsplit_once(" as ").unwrap_or((word, ""));
                self.digest(&format!("{} {user}", without_numbers(what)))
            }
            Trait::File => {
                let name = word.rsplit('/').next().unwrap_or_default();
                let folder = self.spell(Trait::Folder, &word[..word.len() - name.len()]);
                format!("{folder}/{}", self.digest(&without_numbers(word)))
            }
            _ => word.into(),
        }
    }

    fn digest(&self, text: &str) -> String {
        blake3::keyed_hash(&self.0, text.as_bytes()).to_hex()[..DIGEST_LENGTH].into()
    }
}

/// What stands for the folder, in what stands for a file.
pub fn folder_of(file: &str) -> &str {
    file.split('/').next().unwrap_or_default()
}

/// Paths that differ only in a PID or a serial number are the same.
fn without_numbers(path: &str) -> String {
    let mut plain = String::with_capacity(path.len());
    for letter in path.chars() {
        if !letter.is_ascii_digit() {
            plain.push(letter);
        } else if !plain.ends_with('0') {
            plain.push('0');
        }
    }
    plain
}
