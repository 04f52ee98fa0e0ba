//! Our end of one TCP connection with the guest.
//!
//! Each has a smoltcp interface to itself. A shared one would search all its sockets for every
//! packet, and would leave us no say in when each of them speaks.

use std::time::Duration;

use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetProtocol, HardwareAddress, Ipv4Packet, TcpPacket, TcpSeqNumber};

use crate::GUEST;
use crate::flow::Flow;
use crate::outbox::{MTU, Outbox};

/// The buffer in each direction: the largest window that needs no scaling.
const BUFFER: usize = 65_535;
/// smoltcp sends again after one second, and a slow guest is far likelier than a lost segment.
/// So its clock runs this many times slower than the link's.
const SLOWNESS: u32 = 4;
/// How long the guest may leave a SYN unanswered.
const PATIENCE: Duration = Duration::from_secs(600);
/// More than a full window of the shortest segments.
const LONGEST_SPEECH: usize = 2048;

pub struct Endpoint {
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    clock: Instant,
    /// The number of the segment that brought the guest's FIN.
    fin: Option<TcpSeqNumber>,
}

impl Endpoint {
    fn new(buffer: usize, out: &mut Outbox) -> Self {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = fastrand::u64(..);
        let mut interface = Interface::new(config, &mut Wire { heard: None, out }, Instant::ZERO);
        interface.set_any_ip(true);

        let mut socket = Socket::new(
            SocketBuffer::new(vec![0; buffer]),
            SocketBuffer::new(vec![0; buffer]),
        );
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        let mut sockets = SocketSet::new(Vec::with_capacity(1));
        Self {
            interface,
            handle: sockets.add(socket),
            sockets,
            clock: Instant::ZERO,
            fin: None,
        }
    }

    /// Opens a connection to the guest. The SYN goes out at the first [`send_due`](Self::send_due).
    pub fn connect(flow: Flow, out: &mut Outbox) -> Self {
        let mut endpoint = Self::new(BUFFER, out);
        let socket = endpoint.sockets.get_mut::<Socket>(endpoint.handle);
        socket.set_timeout(Some((PATIENCE / SLOWNESS).into()));
        // This fails only for port 0, and leaves the socket closed, like one that was refused.
        let _ = socket.connect(
            endpoint.interface.context(),
            (GUEST, flow.guest_port),
            flow.peer,
        );
        endpoint
    }

    /// Takes up the guest's SYN, and answers when it first speaks.
    pub fn accept(flow: Flow, syn: &[u8], out: &mut Outbox) -> Self {
        let mut endpoint = Self::new(BUFFER, out);
        if endpoint.socket().listen(flow.peer).is_ok() {
            endpoint.handle(syn, out);
        }
        endpoint
    }

    /// Answers a packet as a closed port does.
    pub fn refuse(packet: &[u8], out: &mut Outbox) {
        Self::new(0, out).handle(packet, out);
    }

    pub fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    /// At the end of TIME-WAIT smoltcp would discard what a slow client has yet to read, so it
    /// never ends.
    fn tick(&mut self, now: Duration) -> Instant {
        if self.socket().state() != State::TimeWait {
            self.clock = Instant::ZERO + (now / SLOWNESS).into();
        }
        self.clock
    }

    /// Takes a packet whose lengths have been checked. Answers at once only if the packet is out of
    /// place.
    pub fn handle(&mut self, packet: &[u8], out: &mut Outbox) {
        let seq =
            TcpPacket::new_unchecked(Ipv4Packet::new_unchecked(packet).payload()).seq_number();
        // After a FIN that overran its window, smoltcp panics at a number that is half the circle
        // away.
        if self
            .fin
            .is_some_and(|fin| seq.0.wrapping_sub(fin.0).unsigned_abs() > (1 << 31) - (1 << 17))
        {
            return;
        }
        let now = self.tick(out.now);
        self.interface.poll_ingress_single(
            now,
            &mut Wire {
                heard: Some(packet),
                out,
            },
            &mut self.sockets,
        );
        match self.socket().state() {
            State::SynSent => return,
            State::CloseWait | State::Closing | State::TimeWait => {
                self.fin = self.fin.or(Some(seq))
            }
            _ => {}
        }
        self.socket().set_timeout(None);
    }

    /// Sends all that is due, and says when more may be.
    pub fn send_due(&mut self, out: &mut Outbox) -> Option<Duration> {
        let now = self.tick(out.now);
        let before = out.frames.len();
        let mut wire = Wire { heard: None, out };
        for said in 0.. {
            // smoltcp probes a closed window without end if the guest acknowledges a FIN that was
            // never sent.
            if said == LONGEST_SPEECH {
                wire.out.frames.truncate(before);
                self.socket().abort();
            }
            if self
                .interface
                .poll_egress(now, &mut wire, &mut self.sockets)
                == PollResult::None
            {
                break;
            }
        }
        let delay = self
            .interface
            .poll_delay(now, &self.sockets)
            .filter(|_| self.socket().is_active())?;
        Some(out.now + Duration::from(delay) * SLOWNESS)
    }
}

/// What smoltcp takes for a device: at most one packet in, and the outbox out.
struct Wire<'a> {
    heard: Option<&'a [u8]>,
    out: &'a mut Outbox,
}

struct Received<'a>(&'a [u8]);

impl phy::Device for Wire<'_> {
    type RxToken<'a>
        = Received<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = &'a mut Outbox
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Received<'_>, &mut Outbox)> {
        Some((Received(self.heard.take()?), self.out))
    }

    fn transmit(&mut self, _: Instant) -> Option<&mut Outbox> {
        Some(self.out)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = MTU;
        capabilities
    }
}

impl phy::RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for &mut Outbox {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        let mut packet = vec![0; length];
        let result = write(&mut packet);
        self.ethernet(EthernetProtocol::Ipv4, &packet);
        result
    }
}
