//! Going live from an instant of a trace, as a new recording.

use std::time::Duration;

use reprise_net::Network;
use reprise_pc::profile::Profile;
use reprise_recorder::Recorder;
use reprise_recovery::Edit;
use reprise_replayer::At;

use super::{Recording, Start};
use crate::error::{Error, Result};
use crate::handle::Reprise;
use crate::output::{Inputs, Output};
use crate::trace::Trace;

/// How a branch differs from the run that it leaves. By default only its inputs do.
#[derive(Clone, Debug, Default)]
pub struct BranchOptions {
    /// Changes to registers, and to the memory of the running process.
    pub edits: Vec<Edit>,
    /// End the new recording after this long.
    pub timeout: Option<Duration>,
}

impl Reprise<'_> {
    /// Replays `trace` up to `at`, and sets up a recording that goes on from there.
    ///
    /// [`NetworkOptions::open`](super::NetworkOptions::open) gives the network.
    pub fn set_up_branch<'a>(
        &'a self,
        trace: &'a Trace,
        at: At,
        output: &Output,
        options: &BranchOptions,
        network: Network,
    ) -> Result<Recording<'a>> {
        output.check(&Inputs::of([trace.path()]))?;
        let name = trace.path().display().to_string();
        let mut branch =
            reprise_recovery::branch(&mut self.replayer(), trace, &name, at, &options.edits)
                .map_err(|source| Error::Branch {
                    name,
                    source: source.into(),
                })?;
        branch.timeout = options.timeout;
        let profile = Profile::from_settings(&trace.header.profile)?;
        Ok(Recording {
            recorder: Recorder::emulated(&self.store, profile, self.backend),
            network,
            output: output.clone(),
            start: Start::Branch(branch.into()),
            warn: None,
        })
    }
}
