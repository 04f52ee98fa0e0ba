//! What is done to a guest that has gone live again. It all comes from outside, and so is in the
//! new recording.
//!
//! Files are restored and commands are run as `reprise exec` does it, but from a thread of this
//! process. Which of them a plan takes depends on a guest, so all that the model allows are
//! assembled before the process is confined, and the sandbox may read only the files that those
//! send.

use std::collections::HashMap;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use reprise_anomaly::behavior::Model;
use reprise_guest::{Exec, GuestError};
use reprise_recorder::ExecClient;
use reprise_recovery::Remedy;
use reprise_store::Store;

use crate::text;

/// How many bytes of a failed action's output are shown.
const OUTPUT_SHOWN: u64 = 64 << 10;

/// One thing to do in the guest.
#[derive(PartialEq, Eq, Hash)]
enum Action {
    /// Restores a file from a good copy, written `HOST:GUEST`.
    Copy(String),
    Shell(String),
}

impl Action {
    fn copy(good: &Path, path: &str) -> Self {
        Self::Copy(format!("{}:{path}", good.display()))
    }

    fn assemble(&self, store: &Store) -> Result<Exec, GuestError> {
        let mut request = reprise_guest::Request::new(Vec::new());
        request.workdir = ".".into();
        match self {
            Self::Copy(spec) => request.copies.push(spec.parse()?),
            Self::Shell(command) => request.command = ["sh", "-c", command].map(Into::into).into(),
        }
        Exec::assemble(store, request)
    }

    fn name(&self) -> String {
        text::line(&match self {
            Self::Copy(spec) => format!("--copy={spec}"),
            Self::Shell(command) => command.clone(),
        })
    }
}

/// Every action that a plan for one model could take. One that cannot be assembled is an error
/// only if the plan takes it.
#[derive(Default)]
pub struct Actions(HashMap<Action, Result<Exec, GuestError>>);

impl Actions {
    pub fn assemble(model: &Model, store: &Store) -> Self {
        let copies = model.causes.iter().filter_map(|cause| {
            let good = &cause.good.as_ref()?.0;
            Some(Action::copy(good, cause.path.as_ref()?.text()))
        });
        let selections = model.methods.iter().filter_map(|it| it.select.clone());
        let commands = selections.chain(model.restart.clone()).map(Action::Shell);
        let assembled = copies.chain(commands).map(|action| {
            let exec = action.assemble(store);
            (action, exec)
        });
        Self(assembled.collect())
    }

    /// The host's files that they may send to the guest.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.values().flatten().flat_map(Exec::host_files)
    }

    fn run(&self, action: &Action, recording: &Path) -> Result<()> {
        let name = action.name();
        let exec = self.0.get(action).context("the model has no such step")?;
        let exec = exec
            .as_ref()
            .map_err(|error| anyhow!("`{name}` failed: {error}"))?;
        let mut output = tempfile::tempfile()
            .context("cannot work in the temporary directory (set by TMPDIR)")?;
        let stdout = Box::new(output.try_clone()?);
        let stderr = Box::new(output.try_clone()?);
        let status = ExecClient::connect(recording)
            .and_then(|client| client.run(exec, false, io::empty(), stdout, stderr))
            .with_context(|| format!("`{name}` failed"))?;
        if status != 0 {
            let mut shown = Vec::new();
            output.rewind()?;
            output.take(OUTPUT_SHOWN).read_to_end(&mut shown)?;
            bail!(text::Lines(format!(
                "`{name}` failed with exit status: {status}: {}",
                text::lines(&shown)
            )));
        }
        Ok(())
    }
}

/// Restores the remedy's files, and runs its commands.
pub fn apply(remedy: &Remedy, actions: &Actions, recording: &Path) -> Result<()> {
    for &(_, good, path) in &remedy.restore {
        actions.run(&Action::copy(good, path), recording)?;
    }
    for command in remedy.commands() {
        actions.run(&Action::Shell(command.into()), recording)?;
    }
    Ok(())
}
