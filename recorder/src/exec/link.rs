//! The socket between a client and the recorder.
//!
//! Its name is abstract, so nothing is left of it however the recorder ends. Such a name has no
//! permissions, so each end checks whom it is talking to.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{self, Path};
use std::sync::Arc;

use reprise_pc::abi::{BURST, CHUNK};
use reprise_schema::ImageId;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType,
    sockopt,
};
use rustix::process::{Uid, geteuid};

/// A message's kind, and its bytes.
pub const MAX_MESSAGE: usize = 1 + CHUNK;
const BACKLOG: i32 = 128;

#[derive(Clone)]
pub struct Link(pub(super) Arc<OwnedFd>);

impl Link {
    pub fn listen(run: &Path) -> io::Result<Self> {
        let link = Self::open()?;
        net::bind(&link.0, &address(run)?)?;
        net::listen(&link.0, BACKLOG)?;
        Ok(link)
    }

    pub fn accept(&self) -> rustix::io::Result<Self> {
        let socket = retry_on_intr(|| net::accept_with(&self.0, SocketFlags::CLOEXEC))?;
        // This is where output waits for a slow client. The kernel doubles it, for its own needs.
        sockopt::set_socket_send_buffer_size(&socket, (BURST as usize + 2) * MAX_MESSAGE)?;
        Ok(Self(socket.into()))
    }

    pub fn connect(run: &Path) -> io::Result<Self> {
        let link = Self::open()?;
        net::connect(&link.0, &address(run)?)?;
        Ok(link)
    }

    /// Whether the other end is our own user, root, or `also`.
    pub fn is_trusted(&self, also: Option<Uid>) -> bool {
        sockopt::socket_peercred(&self.0)
            .is_ok_and(|peer| peer.uid == geteuid() || peer.uid.is_root() || Some(peer.uid) == also)
    }

    /// Sends a message. If the other end has gone, [`receive`](Self::receive) reports that, after
    /// the messages that are left.
    pub fn send(&self, kind: u8, bytes: &[u8]) {
        let message = [&[kind], bytes].concat();
        let _ = retry_on_intr(|| net::send(&self.0, &message, SendFlags::NOSIGNAL));
    }

    /// Never waits, and says whether the message went.
    pub fn offer(&self, message: &[u8]) -> bool {
        net::send(&self.0, message, SendFlags::NOSIGNAL | SendFlags::DONTWAIT).is_ok()
    }

    /// The next message, until the other end has gone.
    pub fn receive(&self) -> Option<Vec<u8>> {
        let mut message = vec![0; MAX_MESSAGE];
        loop {
            match net::recv(&self.0, &mut message[..], RecvFlags::empty()) {
                // An end that closes with messages unread is reported once, ahead of its own last
                // ones.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                Ok((0, _)) | Err(_) => return None,
                Ok((length, _)) => return Some(message[..length].into()),
            }
        }
    }

    /// Shuts the socket down, which wakes whoever waits on it.
    pub fn close(&self) {
        let _ = net::shutdown(&self.0, Shutdown::Both);
    }

    fn open() -> io::Result<Self> {
        Ok(Self(
            net::socket_with(
                AddressFamily::UNIX,
                SocketType::SEQPACKET,
                SocketFlags::CLOEXEC,
                None,
            )?
            .into(),
        ))
    }
}

/// The socket's name for a trace. Only the trace's folder has to exist, so the name stays if the
/// file is moved.
fn address(run: &Path) -> io::Result<SocketAddrUnix> {
    let run = path::absolute(run)?;
    let real = run
        .parent()
        .unwrap_or(&run)
        .canonicalize()?
        .join(run.file_name().unwrap_or_default());
    let name = format!(
        "reprise/{}",
        ImageId::of(real.as_os_str().as_encoded_bytes())
    );
    Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
}
