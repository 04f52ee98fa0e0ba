//! A Reprise pass that finds where given bytes passed through memory.
#![forbid(unsafe_code)]
