//! A Reprise pass that lists each instruction and the data that it moved.
#![forbid(unsafe_code)]
