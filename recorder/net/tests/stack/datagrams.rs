//! UDP, DNS and ping.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};

use reprise_net::{DNS, GATEWAY, GUEST};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, Question, RCODE, TYPE};
use smoltcp::wire::{Icmpv4Message, Icmpv4Packet, IpProtocol, UdpPacket};

use crate::guest::{Guest, PATIENCE, PORT, noise};

pub const NAME_SERVER: SocketAddrV4 = SocketAddrV4::new(DNS, 53);

impl Guest {
    /// Without a checksum, which is optional.
    pub fn send_udp(&mut self, to: SocketAddrV4, payload: &[u8]) {
        let header = [PORT, to.port(), 8 + payload.len() as u16, 0].map(u16::to_be_bytes);
        self.send(
            *to.ip(),
            IpProtocol::Udp,
            &[header.as_flattened(), payload].concat(),
        );
    }

    /// Returns nothing if it is told that the port is unreachable.
    fn receive_udp(&mut self) -> Option<(SocketAddrV4, Vec<u8>)> {
        let (from, protocol, bytes) = self.receive();
        if protocol == IpProtocol::Icmp {
            assert_eq!(
                (&bytes[..2], &bytes[28..30]),
                (&[3, 3][..], &PORT.to_be_bytes()[..])
            );
            return None;
        }
        let datagram = UdpPacket::new_checked(&bytes).unwrap();
        assert!(
            datagram.verify_checksum(&from.into(), &GUEST.into()) && datagram.dst_port() == PORT
        );
        Some((
            SocketAddrV4::new(from, datagram.src_port()),
            datagram.payload().into(),
        ))
    }

    /// Returns nothing if there is no such name.
    fn look_up(&mut self, name: &str, kind: TYPE) -> Option<Vec<Ipv4Addr>> {
        self.send_udp(NAME_SERVER, &query(name, kind));
        let (_, bytes) = self.receive_udp().unwrap();
        let reply = Packet::parse(&bytes).unwrap();
        let addresses = reply.answers.iter().map(|record| match &record.rdata {
            RData::A(found) => found.address.into(),
            other => panic!("{other:?}"),
        });
        (reply.rcode() != RCODE::NameError).then(|| addresses.collect())
    }

    pub fn send_ping(&mut self, payload: &[u8]) {
        let mut request =
            Icmpv4Packet::new_unchecked([&[8, 0, 0, 0, 0, 1, 0, 1], payload].concat());
        request.fill_checksum();
        self.send(GATEWAY, IpProtocol::Icmp, &request.into_inner());
    }
}

pub fn query(name: &str, kind: TYPE) -> Vec<u8> {
    let mut query = Packet::new_query(7);
    query.questions.push(Question::new(
        Name::new_unchecked(name),
        kind.into(),
        CLASS::IN.into(),
        false,
    ));
    query.build_bytes_vec().unwrap()
}

fn socket(address: &str) -> (UdpSocket, SocketAddrV4) {
    let socket = UdpSocket::bind(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let address = SocketAddrV4::new(GATEWAY, socket.local_addr().unwrap().port());
    (socket, address)
}

fn next(socket: &UdpSocket) -> (Vec<u8>, std::net::SocketAddr) {
    let mut bytes = vec![0; 1 << 16];
    let (length, from) = socket.recv_from(&mut bytes).unwrap();
    (bytes[..length].into(), from)
}

#[test]
fn datagrams_of_any_size_are_answered_to_the_right_client() {
    let mut guest = Guest::new(&[], false);
    let (first, address) = socket("127.0.0.1:0");
    let (second, _) = socket(&format!("127.0.0.2:{}", address.port()));
    for length in [0, 1, 1472, 1473, 65_507] {
        let request = noise(length);
        let peers = [&first, &second].map(|client| {
            client.send_to(&request, guest.address()).unwrap();
            let (peer, heard) = guest.receive_udp().unwrap();
            assert!(heard == request);
            peer
        });
        guest.send_udp(peers[1], b"second");
        guest.send_udp(peers[0], &request);
        assert!(next(&first) == (request, guest.address()));
        assert_eq!(next(&second).0, b"second");
    }
}

#[test]
fn datagrams_go_out_only_where_allowed() {
    let (allowed, open) = socket("127.0.0.1:0");
    let (other, closed) = socket("127.0.0.1:0");
    let mut guest = Guest::new(&[&format!("host:{}", open.port())], false);
    guest.send_udp(closed, b"secret");
    assert_eq!(guest.receive_udp(), None);

    guest.send_udp(open, b"question");
    let (question, from) = next(&allowed);
    allowed.send_to(&question.repeat(2), from).unwrap();
    assert_eq!(
        guest.receive_udp(),
        Some((open, b"questionquestion".into()))
    );
    other.set_nonblocking(true).unwrap();
    assert!(other.recv(&mut [0]).is_err());

    drop(allowed);
    guest.send_udp(open, b"anyone?");
    assert_eq!(guest.receive_udp(), None);
}

#[test]
fn only_allowed_names_resolve() {
    let (_server, address) = socket("127.0.0.1:0");
    let mut guest = Guest::new(&[&format!("localhost:{}", address.port())], false);
    assert_eq!(guest.look_up("LocalHost", TYPE::A), Some(vec![GATEWAY]));
    assert_eq!(guest.look_up("localhost", TYPE::AAAA), Some(vec![]));
    assert_eq!(guest.look_up("secret.localhost", TYPE::A), None);
}

#[test]
fn the_sinkhole_gives_each_name_an_address_of_its_own() {
    let look_up = |name| Guest::new(&[], true).look_up(name, TYPE::A).unwrap()[0];
    assert_eq!(look_up("one.test"), look_up("ONE.test"));
    assert_ne!(look_up("one.test"), look_up("two.test"));
    assert!(matches!(look_up("one.test").octets(), [198, 18..=19, ..]));
}

#[test]
fn the_gateway_answers_a_large_ping() {
    let mut guest = Guest::new(&[], false);
    let payload = noise(5000);
    guest.send_ping(&payload);
    let (from, _, bytes) = guest.receive();
    let reply = Icmpv4Packet::new_checked(&bytes).unwrap();
    assert_eq!(
        (from, reply.msg_type(), reply.data()),
        (GATEWAY, Icmpv4Message::EchoReply, &payload[..])
    );
}
