//! All that a live guest is connected to.

use std::sync::Arc;

use reprise_net::{Config, NetError, Network};
use reprise_schema::{Ending, Tally};

use crate::{Extent, Streams, Undelivered};

/// How far a recording has come, for [`World::watched_by`].
pub struct Progress<'a> {
    pub extent: Extent,
    pub tally: &'a Tally,
    pub part: u32,
}

/// The host's side of a live run: its streams and its network.
pub struct World {
    pub(crate) streams: Streams,
    pub(crate) network: Option<Network>,
    pub(crate) watcher: Box<dyn FnMut(&Progress)>,
    /// What ended the wait for the last output to be read.
    pub(crate) unread: Option<Ending>,
}

impl World {
    pub fn new(streams: Streams, mut network: Network) -> Self {
        let waker = Arc::clone(streams.waker());
        network.start(Arc::new(move || waker.wake()));
        Self {
            network: Some(network),
            ..Self::without_network(streams)
        }
    }

    /// A world with no network at all.
    pub(crate) fn without_network(streams: Streams) -> Self {
        Self {
            streams,
            network: None,
            watcher: Box::new(|_| {}),
            unread: None,
        }
    }

    pub(crate) fn has_frame(&self) -> bool {
        self.network.as_ref().is_some_and(Network::has_frame)
    }

    pub(crate) fn is_reachable(&self) -> bool {
        self.network.as_ref().is_some_and(Network::is_reachable)
    }

    /// A world whose network leads nowhere.
    pub fn offline(streams: Streams) -> Result<Self, NetError> {
        Ok(Self::new(streams, Network::open(&Config::default())?))
    }

    /// Once a run has ended: why some of the guest's output has not reached whoever was to get it.
    pub fn undelivered(&self) -> Option<Undelivered> {
        self.streams
            .output_failure()
            .or(self.unread.map(Undelivered::Unread))
    }

    /// `watcher` is told of a recording's progress about once a second.
    pub fn watched_by(self, watcher: impl FnMut(&Progress) + 'static) -> Self {
        Self {
            watcher: Box::new(watcher),
            ..self
        }
    }
}
