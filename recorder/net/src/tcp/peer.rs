//! What the guest is really talking to: a socket of the host's, or the sinkhole.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Interest, Token};
use rustix::net::sockopt;

use crate::link::Reactor;

/// The far side of a connection. None of its calls blocks.
pub trait Peer: Read + Write + Send {
    /// Whether a connection that we started has been made yet.
    fn is_connected(&self) -> io::Result<bool>;

    /// The guest has sent all that it will. A peer that is dropped before this is reset.
    fn end(&mut self) -> io::Result<()>;
}

pub fn adopt(stream: &TcpStream, reactor: &Reactor) -> io::Result<Token> {
    sockopt::set_socket_linger(stream, Some(Duration::ZERO))?;
    // A player whose machine vanishes must not hold a connection for ever.
    sockopt::set_socket_keepalive(stream, true)?;
    // Otherwise the host takes an urgent byte out of the stream, and the guest never gets it.
    sockopt::set_socket_oobinline(stream, true)?;
    stream.set_nodelay(true)?;
    reactor.watch(stream, Interest::READABLE | Interest::WRITABLE)
}

impl Peer for TcpStream {
    /// A server that accepted and then hung up may have left something to read, so it counts as
    /// connected.
    fn is_connected(&self) -> io::Result<bool> {
        match self.peek(&mut [0]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(self.peer_addr().is_ok()),
            peeked => peeked.map(|_| true),
        }
    }

    fn end(&mut self) -> io::Result<()> {
        sockopt::set_socket_linger(&*self, None)?;
        self.shutdown(Shutdown::Write)
    }
}
