//! Running and recording Cyber Grand Challenge sessions.
#![forbid(unsafe_code)]
