//! The XML language of the Cyber Grand Challenge's polls and proofs of vulnerability.
#![forbid(unsafe_code)]
