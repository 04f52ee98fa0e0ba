//! A Reprise pass that writes which code ran, as drcov files.
#![forbid(unsafe_code)]
