//! A Reprise pass that watches for subversion of the guest's kernel.
#![forbid(unsafe_code)]
