//! The small passes, which list what happened and judge nothing. Each is a module, and none imports
//! another.
//!
//! `files` is behind `reprise export files`, and `missing` behind the advice that `reprise record`
//! gives.
#![forbid(unsafe_code)]

mod access;
pub mod calls;
pub mod connections;
pub mod cost;
pub mod coverage;
pub mod files;
pub mod instructions;
pub mod missing;
pub mod processes;
pub mod programs;
pub mod refused;
pub mod requests;
pub mod strings;
pub mod timeline;
