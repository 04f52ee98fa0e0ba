use anyhow::Result;
use clap::Parser;
use xtask::codegen;

/// The project's chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Generate the Rust for schema/trace.capnp
    Codegen {
        /// Only check that the committed code is current
        #[arg(long)]
        check: bool,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Codegen { check: true } => codegen::check(),
        Task::Codegen { check: false } => codegen::write(),
    }
}
