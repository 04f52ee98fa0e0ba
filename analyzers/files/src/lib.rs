//! A Reprise pass that recovers the files and code that a run wrote.
#![forbid(unsafe_code)]
