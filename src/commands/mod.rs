//! One module for each subcommand.

pub mod analyze;
pub mod demo;
pub mod doctor;
pub mod exec;
pub mod export;
pub mod info;
pub mod keygen;
pub mod pack;
pub mod prepare;
pub mod record;
pub mod replay;
pub mod store;
pub mod verify;

use std::path::Path;

use anyhow::{Context, Result};
use reprise_emulator::Backend;
use reprise_schema::Trace;

#[derive(clap::Args)]
pub struct Emulation {
    /// Emulate with the reference interpreter, which is far slower than the JIT
    #[arg(long)]
    interpreter: bool,
}

impl Emulation {
    fn backend(&self) -> Backend {
        if self.interpreter { Backend::Interpreter } else { Backend::Jit }
    }
}

fn open_trace(path: &Path) -> Result<Trace> {
    Trace::open(path).with_context(|| format!("cannot read {}", path.display()))
}
