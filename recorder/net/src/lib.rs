//! The host's side of the guest's Ethernet card: a user-mode stack that needs no root, or a TAP
//! device.
//!
//! The recorder hands over each frame that the guest sends, and takes and logs the frames that wait
//! for it. This crate knows nothing of machines or traces, and replay never touches it. Since a
//! frame for the guest is kept for ever, the stack sends as few as it can, and none when idle.

#![deny(unsafe_code)]

mod allow;
mod dns;
mod error;
mod files;
mod flow;
mod fragments;
mod gate;
mod link;
mod outbox;
mod policy;
mod publish;
mod stack;
mod tap;
mod tcp;
mod udp;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

pub use allow::Allow;
pub use error::NetError;
pub use gate::{Gate, Hold};
pub use link::Frame;
use link::{Link, Reactor};
pub use publish::{Protocols, Publish};
use stack::Stack;
#[doc(hidden)]
pub use stack::offline_stack;
use tap::Tap;
pub use tcp::Sinkhole;

/// The guest's address, unless it is on a TAP device.
pub const GUEST: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
/// The guest's router, whose address also stands for the host's loopback.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
pub const DNS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 3);

/// What the guest's network is connected to. By default nothing comes in and nothing goes out.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub publish: Vec<Publish>,
    pub allow: Vec<Allow>,
    /// Play the part of every server that is not allowed, instead of refusing.
    pub sinkhole: bool,
    /// An existing TAP device, which takes the place of all the above.
    pub tap: Option<String>,
    /// Lets nobody in until the [gate](Network::gate) opens.
    pub hold: Option<Hold>,
}

/// A network for one guest, served by a thread of its own. Dropping it is the same as
/// [`Network::finish`].
pub struct Network {
    link: Arc<Link>,
    published: Vec<Publish>,
    private: Vec<Publish>,
    has_tap: bool,
    /// The event loop, until it is started.
    serve: Option<Box<dyn FnOnce() + Send>>,
    thread: Option<JoinHandle<()>>,
}

impl Network {
    /// Binds every port, or opens the TAP device. Clients wait from now until [`Network::start`].
    pub fn open(config: &Config) -> Result<Self, NetError> {
        let (link, reactor) = Reactor::new(config.hold.is_some()).map_err(NetError::Poll)?;
        let mut published = config.publish.clone();
        let hold = config.hold.clone().unwrap_or_default();
        let mut private = Vec::from_iter(hold.private_ports.iter().map(|&guest_port| Publish {
            host: (Ipv4Addr::LOCALHOST, 0).into(),
            guest_port,
            protocols: Protocols::Tcp,
        }));
        let serve: Box<dyn FnOnce() + Send> = match &config.tap {
            Some(_)
                if config.sinkhole
                    || !published.is_empty()
                    || !private.is_empty()
                    || !config.allow.is_empty() =>
            {
                return Err(NetError::TapIsAlone);
            }
            Some(name) => {
                let tap = Tap::open(name, reactor)?;
                Box::new(|| tap.serve())
            }
            None => {
                let policy = policy::Policy::new(&config.allow, config.sinkhole)?;
                let stack = Stack::open(&mut published, &mut private, policy, reactor)?;
                Box::new(move || stack.serve(&hold.stale))
            }
        };
        tracing::debug!(?published, tap = ?config.tap, "opened the network");
        Ok(Self {
            link,
            published,
            private,
            has_tap: config.tap.is_some(),
            serve: Some(serve),
            thread: None,
        })
    }

    /// The ports as they were bound, with a real number in place of each 0.
    pub fn published(&self) -> &[Publish] {
        &self.published
    }

    /// The same for the private ports of a [`Hold`].
    pub fn private(&self) -> &[Publish] {
        &self.private
    }

    pub fn gate(&self) -> Gate {
        Gate(Arc::clone(&self.link))
    }

    /// Whether other hosts can connect to the guest.
    pub fn is_reachable(&self) -> bool {
        self.has_tap || !self.published.is_empty() || !self.private.is_empty()
    }

    /// Starts the network's thread, which rings `on_frame` whenever frames start to wait.
    pub fn start(&mut self, on_frame: Arc<dyn Fn() + Send + Sync>) {
        self.link.set_on_frame(on_frame);
        if let Some(serve) = self.serve.take() {
            self.thread = Some(thread::spawn(serve));
        }
    }

    /// Takes any bytes at all from the guest, and never blocks.
    pub fn transmit(&mut self, frame: &[u8]) {
        self.link.transmit(frame);
    }

    /// Costs one load.
    pub fn has_frame(&self) -> bool {
        self.link.has_frame()
    }

    /// The next frame for the guest, of at most 1,518 bytes.
    pub fn receive(&mut self) -> Option<Frame> {
        self.link.receive()
    }

    /// Gives clients five seconds to take what the guest has already sent, and closes everything.
    pub fn finish(self) {}
}

impl Drop for Network {
    fn drop(&mut self) {
        tracing::debug!("closing the network");
        self.link.end();
        if let Some(thread) = self.thread.take() {
            // A panic has been reported already, and must not cost the user the trace.
            drop(thread.join());
        }
    }
}
