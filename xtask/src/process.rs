//! Running other programs.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Runs to success, on our own streams.
    fn run(&mut self) -> Result<()>;
    /// Runs to success and returns its output. Its complaints are shown only if it fails.
    fn read(&mut self) -> Result<Vec<u8>>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| absent(self))?;
        ensure!(
            status.success(),
            "{} failed ({status})",
            self.get_program().display()
        );
        Ok(())
    }

    fn read(&mut self) -> Result<Vec<u8>> {
        let output = self
            .stdin(Stdio::null())
            .output()
            .with_context(|| absent(self))?;
        let complaints = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "{self:?} failed ({}):\n{complaints}",
            output.status
        );
        Ok(output.stdout)
    }
}

pub fn absent(command: &Command) -> String {
    format!(
        "cannot run {}; `cargo xtask test` installs what is missing",
        command.get_program().display()
    )
}

/// The cargo that started us, at the top of the workspace.
pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(crate::workspace());
    // `cargo run` describes xtask in these. Build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            cargo.env_remove(name);
        }
    }
    cargo
}
