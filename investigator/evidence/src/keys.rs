//! Ed25519 keys, in the PEM files that OpenSSL also reads and writes.

use std::fmt;
use std::io;
use std::path::Path;

use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{
    DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes,
};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use reprise_schema::Link;

/// Comes before each signed message, so that a signature cannot be reused for anything but a pack.
const CONTEXT: &[u8] = b"Reprise pack\0";
const FILE_MIB: u64 = 1;

/// Why a key could not be read or made.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it holds no Ed25519 key in unencrypted PEM; `reprise keygen` makes one")]
    Malformed,
    #[error("it is a public key, and signing needs the private key")]
    Public,
    #[error("cannot get random bytes from the host: {0}")]
    Entropy(getrandom::Error),
}

/// A key that signs packs.
pub struct PrivateKey(SigningKey);

/// A key that checks signatures. It is displayed in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey(pub [u8; 32]);

/// The file's PEM block, without what mail and editors put in and around it.
fn read_pem(path: &Path) -> io::Result<String> {
    let text = reprise_base::text(path, FILE_MIB)?;
    let block = text.find("-----BEGIN").map_or("", |start| &text[start..]);
    Ok(block
        .split(['\r', '\n'])
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n"))
}

impl PrivateKey {
    pub fn generate() -> Result<Self, KeyError> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(KeyError::Entropy)?;
        Ok(Self(SigningKey::from_bytes(&seed)))
    }

    pub fn read(path: &Path) -> Result<Self, KeyError> {
        let pem = read_pem(path)?;
        let why = if VerifyingKey::from_public_key_pem(&pem).is_ok() {
            KeyError::Public
        } else {
            KeyError::Malformed
        };
        SigningKey::from_pkcs8_pem(&pem).map(Self).map_err(|_| why)
    }

    /// The contents of the private key's file, and of the public key's.
    pub fn to_pem(&self) -> [String; 2] {
        // OpenSSL 3.0 does not read the newer form, which repeats the public key.
        let private = KeypairBytes {
            secret_key: self.0.to_bytes(),
            public_key: None,
        }
        .to_pkcs8_pem(LineEnding::LF);
        let public = self.0.verifying_key().to_public_key_pem(LineEnding::LF);
        [
            private.expect("every key can be encoded").to_string(),
            public.expect("every key can be encoded"),
        ]
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    pub(crate) fn sign(&self, link: &Link) -> [u8; 64] {
        self.0.sign(&[CONTEXT, link].concat()).to_bytes()
    }
}

impl PublicKey {
    /// Reads a public key from its own file, or from its private key's.
    pub fn read(path: &Path) -> Result<Self, KeyError> {
        let pem = read_pem(path)?;
        let key = VerifyingKey::from_public_key_pem(&pem).ok();
        let key = key.or_else(|| Some(SigningKey::from_pkcs8_pem(&pem).ok()?.verifying_key()));
        key.map(|key| Self(key.to_bytes()))
            .ok_or(KeyError::Malformed)
    }

    /// Whether `signature` is this key's signature of `link`.
    pub(crate) fn verifies(&self, link: &Link, signature: &[u8; 64]) -> bool {
        let message = [CONTEXT, link].concat();
        let signature = Signature::from_bytes(signature);
        VerifyingKey::from_bytes(&self.0)
            .and_then(|key| key.verify_strict(&message, &signature))
            .is_ok()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
