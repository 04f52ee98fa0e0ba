//! Writing a guest's memory and its kernel's symbols in the formats of other tools.

use reprise_linux::KernelNotes;
use reprise_replayer::At;
use schemars::JsonSchema;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::handle::Reprise;
use crate::output::{Inputs, Output};
use crate::text;
use crate::trace::Trace;

/// The instant that a core file holds.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct MemoryExport {
    /// Instructions retired.
    pub at: u64,
    /// The time of the last event before that.
    pub seconds: f64,
    pub pc: u64,
    pub mode: Mode,
    /// Whether there were more mappings than a core can list.
    pub truncated: bool,
}

/// The CPU's privilege.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    User,
    Kernel,
}

/// How many symbols and types a symbol table has.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SymbolExport {
    pub symbols: usize,
    pub types: usize,
}

impl Reprise<'_> {
    /// Writes the machine at `at`, or at the trace's end, as an ELF core for Volatility 3 or GDB.
    pub fn export_memory(
        &self,
        trace: &Trace,
        at: Option<At>,
        output: &Output,
    ) -> Result<MemoryExport> {
        output.check(&Inputs::of([trace.path()]))?;
        let core = output.write(|file| {
            if !file.metadata().map_err(output.write_error())?.is_file() {
                let why = "a core can be written only to a regular file";
                return Err(Error::OutputRefused(why.into()));
            }
            reprise_evidence::write_core(&mut self.replayer(), trace, at, file)
                .map_err(|cause| export_error(trace, cause))
        })?;
        Ok(MemoryExport {
            at: core.at,
            seconds: text::seconds(core.nanoseconds),
            pc: core.rip,
            mode: if core.user_mode {
                Mode::User
            } else {
                Mode::Kernel
            },
            truncated: core.truncated,
        })
    }

    /// Writes the types and symbols of the trace's kernel, as a table for Volatility 3.
    pub fn export_symbols(&self, trace: &Trace, output: &Output) -> Result<SymbolExport> {
        output.check(&Inputs::of([trace.path()]))?;
        let notes = reprise_pass::kernel_notes(trace, &self.store)
            .map_err(|cause| export_error(trace, cause))?;
        let table = KernelNotes::from_bytes(&notes)
            .map_err(|cause| export_error(trace, cause))?
            .volatility_table()
            .map_err(|cause| export_error(trace, cause))?;
        let json = serde_json::to_vec(&table).map_err(|cause| export_error(trace, cause))?;
        output.write_all(json)?;
        Ok(SymbolExport {
            symbols: table.symbol_count(),
            types: table.type_count(),
        })
    }
}

fn export_error(
    trace: &Trace,
    cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
) -> Error {
    Error::Export {
        name: trace.name().into(),
        source: cause.into(),
    }
}
