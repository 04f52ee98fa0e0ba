//! Running a guest's slow set-up once, unrecorded, and storing the live guest under a name.

use reprise_net::Network;
use reprise_recorder::{Base, Outcome, Streams, Undelivered, World};
use reprise_schema::{Engine, ImageId};

use super::launch::{BootNeeds, Launch, Purpose};
use super::options::RunOptions;
use crate::error::Result;
use crate::handle::Reprise;

/// A guest that is about to run its set-up command.
pub(crate) struct Preparation<'a> {
    launch: Launch<'a>,
    network: Network,
}

pub(crate) enum Prepared {
    /// With the reason, if some of the command's output was lost.
    Stored(Option<Undelivered>),
    /// The command did not succeed, so nothing was stored.
    Failed(Outcome),
}

impl Reprise<'_> {
    /// `before_boot` is as for [`set_up_recording`](Self::set_up_recording).
    pub(crate) fn set_up_preparation(
        &self,
        options: &RunOptions,
        before_boot: impl FnOnce(BootNeeds),
    ) -> Result<Preparation<'_>> {
        options.check()?;
        let network = options.network.open()?;
        let launch = self.launch(options, Purpose::Prepare, before_boot)?;
        Ok(Preparation { launch, network })
    }
}

impl Preparation<'_> {
    pub fn engine(&self) -> Engine {
        self.launch.recorder.engine
    }

    pub fn images(&self) -> Vec<ImageId> {
        self.launch.run.images()
    }

    /// Runs the command, and stores the guest as `name` if that succeeds.
    pub fn run(self, name: &str, streams: Streams) -> Result<Prepared> {
        let Launch {
            recorder,
            base,
            run,
        } = self.launch;
        let mut world = World::new(streams, self.network);
        match recorder.prepare(&run, &mut world)? {
            Ok(snapshot) => {
                Base { snapshot, ..base }.keep_as(recorder.store, name)?;
                Ok(Prepared::Stored(world.undelivered()))
            }
            Err(outcome) => Ok(Prepared::Failed(outcome)),
        }
    }
}
