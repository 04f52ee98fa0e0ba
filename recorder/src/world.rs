//! All that a live guest is connected to.

use std::sync::Arc;

use reprise_net::{Config, NetError, Network};
use reprise_pc::Machine;
use reprise_schema::{Ending, Tally};

use crate::{Extent, Streams, Undelivered};

/// How far a recording has come, for [`World::watched_by`].
pub struct Progress<'a> {
    pub extent: Extent,
    pub tally: &'a Tally,
    pub part: u32,
}

/// The host's side of a live run: its streams and its networks.
pub struct World {
    pub(crate) streams: Streams,
    /// One for each of the guest's cards, as far as they are connected.
    pub(crate) networks: Vec<Network>,
    pub(crate) watcher: Box<dyn FnMut(&Progress)>,
    /// What ended the wait for the last output to be read.
    pub(crate) unread: Option<Ending>,
}

impl World {
    pub fn new(streams: Streams, network: Network) -> Self {
        Self::without_network(streams).and_network(network)
    }

    /// Connects the guest's next card.
    pub fn and_network(mut self, mut network: Network) -> Self {
        let waker = Arc::clone(self.streams.waker());
        network.start(Arc::new(move || waker.wake()));
        self.networks.push(network);
        self
    }

    /// A world with no network at all.
    pub(crate) fn without_network(streams: Streams) -> Self {
        Self {
            streams,
            networks: Vec::new(),
            watcher: Box::new(|_| {}),
            unread: None,
        }
    }

    /// A card that has a frame waiting and room for it. Those after `last` come first.
    pub(crate) fn ready_card(&self, machine: &Machine, last: u8) -> Option<u8> {
        let cards = (0..u8::MAX).zip(&self.networks);
        let ready = cards.filter(|&(card, it)| it.has_frame() && machine.packet_room(card) > 0);
        ready.map(|(card, _)| card).min_by_key(|&card| card <= last)
    }

    pub(crate) fn is_reachable(&self) -> bool {
        self.networks.iter().any(Network::is_reachable)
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
