//! A guest whose TCP is smoltcp's. Its other packets are made and read by the tests.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use reprise_net::{Config, GATEWAY, GUEST, Network};
use smoltcp::iface::{self, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, ChecksumCapabilities, DeviceCapabilities};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpCidr, IpProtocol, Ipv4Packet, Ipv4Repr, TcpPacket};

pub const PORT: u16 = 80;
/// Only a test that has failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);
const MAC: [u8; 6] = [0x02, 0x52, 10, 0, 2, 15];

pub struct Guest {
    pub card: Card,
    interface: Interface,
    sockets: SocketSet<'static>,
    frames_waiting: mpsc::Receiver<()>,
    listener: Option<SocketHandle>,
    /// Connections to [`PORT`], oldest first.
    pub accepted: Vec<SocketHandle>,
}

pub struct Card {
    pub network: Network,
    /// Every TCP packet that came, as a trace would log it.
    pub segments: Vec<Vec<u8>>,
    /// The other IP packets.
    pub inbox: VecDeque<Vec<u8>>,
    /// So many SYNs will be dropped, as by a full backlog.
    pub overflow: usize,
    /// Segments are logged, and go no further.
    pub is_deaf: bool,
}

impl Guest {
    /// [`PORT`] is published, but nothing listens there yet.
    pub fn new(allow: &[&str], sinkhole: bool) -> Self {
        let publish = vec![format!("0:{PORT}").parse().unwrap()];
        let allow = allow.iter().map(|text| text.parse().unwrap()).collect();
        let mut network = Network::open(&Config {
            publish,
            allow,
            sinkhole,
            ..Config::default()
        })
        .unwrap();
        let (notify, frames_waiting) = mpsc::channel();
        network.start(Arc::new(move || notify.send(()).unwrap_or(())));

        let mut card = Card {
            network,
            segments: Vec::new(),
            inbox: VecDeque::new(),
            overflow: 0,
            is_deaf: false,
        };
        let config = iface::Config::new(EthernetAddress(MAC).into());
        let mut interface = Interface::new(config, &mut card, Instant::now());
        interface.update_ip_addrs(|all| all.push(IpCidr::new(GUEST.into(), 24)).unwrap());
        interface
            .routes_mut()
            .add_default_ipv4_route(GATEWAY)
            .unwrap();
        Self {
            card,
            interface,
            sockets: SocketSet::new(Vec::new()),
            frames_waiting,
            listener: None,
            accepted: Vec::new(),
        }
    }

    pub fn serving() -> Self {
        let mut guest = Self::new(&[], false);
        guest.listen();
        guest
    }

    pub fn address(&self) -> SocketAddr {
        self.card.network.published()[0].host
    }

    pub fn socket(&mut self, handle: SocketHandle) -> &mut Socket<'static> {
        self.sockets.get_mut(handle)
    }

    fn add_socket(&mut self) -> SocketHandle {
        let buffer = || SocketBuffer::new(vec![0; 32 << 10]);
        self.sockets.add(Socket::new(buffer(), buffer()))
    }

    pub fn listen(&mut self) {
        let handle = self.add_socket();
        self.socket(handle).listen(PORT).unwrap();
        self.listener = Some(handle);
    }

    pub fn stop_listening(&mut self) {
        self.sockets.remove(self.listener.take().unwrap());
    }

    pub fn accept(&mut self) -> SocketHandle {
        self.until(|guest| {
            guest
                .accepted
                .first()
                .copied()
                .filter(|&it| guest.socket(it).may_send())
        });
        self.accepted.remove(0)
    }

    /// Returns nothing if it is refused.
    pub fn connect(&mut self, to: SocketAddrV4) -> Option<SocketHandle> {
        let handle = self.add_socket();
        let port = 40_000 + self.sockets.iter().count() as u16;
        self.sockets
            .get_mut::<Socket>(handle)
            .connect(self.interface.context(), to, port)
            .unwrap();
        self.until(|guest| (guest.socket(handle).state() != State::SynSent).then_some(()));
        self.socket(handle).is_active().then_some(handle)
    }

    pub fn read_to_end(&mut self, handle: SocketHandle) -> Vec<u8> {
        let mut all = Vec::new();
        self.until(|guest| {
            guest
                .socket(handle)
                .recv(|bytes| (bytes.len(), all.extend(&*bytes)))
                .err()
        });
        all
    }

    /// Runs the guest until `done` has an answer.
    #[track_caller]
    pub fn until<T>(&mut self, mut done: impl FnMut(&mut Self) -> Option<T>) -> T {
        let start = std::time::Instant::now();
        loop {
            let answer = done(self);
            self.interface
                .poll(Instant::now(), &mut self.card, &mut self.sockets);
            if let Some(handle) = self.listener
                && !self.socket(handle).is_listening()
            {
                self.accepted.push(handle);
                self.listen();
            }
            if let Some(answer) = answer {
                return answer;
            }
            assert!(start.elapsed() < PATIENCE, "the guest waited in vain");
            let _ = self.frames_waiting.recv_timeout(Duration::from_micros(200));
        }
    }

    /// Echoes on every accepted connection until `client` is done.
    pub fn echo_for<T: Send>(&mut self, client: impl FnOnce(SocketAddr) -> T + Send) -> T {
        let address = self.address();
        thread::scope(|scope| {
            let client = scope.spawn(move || client(address));
            self.until(|guest| {
                guest.echo();
                client.is_finished().then_some(())
            });
            client.join().unwrap()
        })
    }

    fn echo(&mut self) {
        self.accepted.retain(|&handle| {
            let socket = self.sockets.get_mut::<Socket>(handle);
            let mut bytes = vec![
                0;
                socket
                    .recv_queue()
                    .min(socket.send_capacity() - socket.send_queue())
            ];
            if socket.recv_slice(&mut bytes).is_ok() {
                socket.send_slice(&bytes).unwrap();
            } else if socket.state() == State::CloseWait {
                socket.close();
            }
            let is_open = socket.is_open();
            if !is_open {
                self.sockets.remove(handle);
            }
            is_open
        });
    }

    /// Sends an IP packet, in fragments if it needs them.
    pub fn send(&mut self, to: Ipv4Addr, next_header: IpProtocol, payload: &[u8]) {
        for (piece, offset) in payload.chunks(1480).zip((0..).step_by(1480)) {
            let mut packet = Ipv4Packet::new_unchecked([&[0; 20], piece].concat());
            Ipv4Repr {
                src_addr: GUEST,
                dst_addr: to,
                next_header,
                payload_len: piece.len(),
                hop_limit: 64,
            }
            .emit(&mut packet, &ChecksumCapabilities::ignored());
            packet.set_frag_offset(offset as u16);
            packet.set_more_frags(offset + piece.len() < payload.len());
            packet.fill_checksum();
            self.card.network.transmit(&frame(&packet.into_inner()));
        }
    }

    /// The source, protocol and payload of the next IP packet that is not TCP, put together from
    /// its fragments.
    pub fn receive(&mut self) -> (Ipv4Addr, IpProtocol, Vec<u8>) {
        let mut payload = Vec::new();
        loop {
            let bytes = self.until(|guest| guest.card.inbox.pop_front());
            let packet = Ipv4Packet::new_checked(&bytes).unwrap();
            assert!(bytes.len() <= 1500 && packet.verify_checksum());
            assert_eq!(usize::from(packet.frag_offset()), payload.len());
            payload.extend(packet.payload());
            if !packet.more_frags() {
                return (packet.src_addr(), packet.next_header(), payload);
            }
        }
    }
}

pub fn frame(packet: &[u8]) -> Vec<u8> {
    [&[0xff; 6][..], &MAC, &[0x08, 0x00], packet].concat()
}

pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

pub struct Received(Vec<u8>);
pub struct Sender<'a>(&'a mut Network);

impl phy::Device for Card {
    type RxToken<'a> = Received;
    type TxToken<'a> = Sender<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Received, Sender<'_>)> {
        while self.network.has_frame() {
            let frame = self.network.receive().unwrap().bytes;
            if let [0x08, 0x00, bytes @ ..] = &frame[12..] {
                let packet = Ipv4Packet::new_checked(bytes).unwrap();
                if packet.next_header() != IpProtocol::Tcp {
                    self.inbox.push_back(bytes.into());
                    continue;
                }
                self.segments.push(bytes.into());
                if self.is_deaf {
                    continue;
                }
                if self.overflow > 0 && TcpPacket::new_unchecked(packet.payload()).syn() {
                    self.overflow -= 1;
                    continue;
                }
            }
            return Some((Received(frame), Sender(&mut self.network)));
        }
        None
    }

    fn transmit(&mut self, _: Instant) -> Option<Sender<'_>> {
        Some(Sender(&mut self.network))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = phy::Medium::Ethernet;
        capabilities.max_transmission_unit = 1514;
        capabilities
    }
}

impl phy::RxToken for Received {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl phy::TxToken for Sender<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        let mut frame = vec![0; length];
        let result = write(&mut frame);
        self.0.transmit(&frame);
        result
    }
}
