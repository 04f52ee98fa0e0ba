//! Clients of a published TCP port.

use std::collections::HashSet;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use rustix::net::{SendFlags, send};
use smoltcp::socket::tcp::State;
use smoltcp::wire::TcpPacket;

use crate::guest::{Guest, noise};

/// Says all that it has to say.
pub fn ask(address: SocketAddr, request: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(request).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    stream
}

fn answer(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut all = Vec::new();
    stream.read_to_end(&mut all).map(|_| all)
}

pub fn segments(guest: &Guest) -> impl Iterator<Item = TcpPacket<&[u8]>> {
    guest
        .card
        .segments
        .iter()
        .map(|packet| TcpPacket::new_unchecked(&packet[20..]))
}

/// Lets the guest send until the host will take no more, and returns what it sent.
fn fill(guest: &mut Guest, handle: smoltcp::iface::SocketHandle) -> Vec<u8> {
    let bytes = noise(64 << 20);
    let mut sent = 0;
    guest.until(|guest| {
        sent += guest.socket(handle).send_slice(&bytes[sent..]).unwrap();
        (segments(guest).last()?.window_len() == 0).then_some(())
    });
    bytes[..sent - guest.socket(handle).send_queue()].into()
}

#[test]
fn a_large_transfer_passes_both_ways_at_once() {
    let mut guest = Guest::serving();
    let request = noise(16 << 20);
    let echo = guest.echo_for(|address| {
        let stream = TcpStream::connect(address).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                (&stream)
                    .write_all(&request)
                    .and_then(|()| stream.shutdown(Shutdown::Write))
            });
            answer(&stream).unwrap()
        })
    });
    assert!(echo == request);
    assert_eq!(
        segments(&guest)
            .map(|segment| segment.payload().len())
            .sum::<usize>(),
        request.len()
    );
}

#[test]
fn urgent_bytes_stay_in_the_stream() {
    let mut guest = Guest::serving();
    // All of it comes before the client is accepted.
    let mut stream = TcpStream::connect(guest.address()).unwrap();
    for (plain, urgent) in [("", "A"), ("", "B"), ("cd", "E")] {
        stream.write_all(plain.as_bytes()).unwrap();
        send(&stream, urgent.as_bytes(), SendFlags::OOB).unwrap();
    }
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(guest.echo_for(|_| answer(&stream).unwrap()), b"ABcdE");
}

#[test]
fn short_connections_cost_few_frames_and_leave_nothing_behind() {
    // More than the table holds.
    const COUNT: usize = 5000;
    let mut guest = Guest::serving();
    guest.echo_for(|address| {
        for request in (0..COUNT / 10).map(usize::to_le_bytes) {
            for client in [(); 10].map(|()| ask(address, &request)) {
                assert_eq!(answer(&client).unwrap(), request);
            }
        }
    });
    assert_eq!(
        segments(&guest)
            .map(|segment| segment.src_port())
            .collect::<HashSet<_>>()
            .len(),
        COUNT
    );
    assert!(
        guest.card.segments.len() <= 5 * COUNT,
        "{} frames",
        guest.card.segments.len()
    );
}

#[test]
fn a_thousand_clients_are_served_at_once() {
    let mut guest = Guest::serving();
    guest.echo_for(|address| {
        let clients: Vec<_> = (0..1000)
            .map(|_| TcpStream::connect(address).unwrap())
            .collect();
        for round in 0..2 {
            let request = |index: usize| (index * 2 + round).to_le_bytes();
            clients
                .iter()
                .enumerate()
                .for_each(|(index, mut it)| it.write_all(&request(index)).unwrap());
            for (index, mut client) in clients.iter().enumerate() {
                let mut echo = [0; 8];
                client.read_exact(&mut echo).unwrap();
                assert_eq!(echo, request(index));
            }
        }
    });
}

#[test]
fn clients_are_held_until_the_service_first_starts() {
    let mut guest = Guest::new(&[], false);
    let early = [b"one", b"two"].map(|request| ask(guest.address(), request));
    guest.until(|guest| (guest.card.segments.len() >= 3).then_some(()));
    guest.listen();
    assert_eq!(
        guest.echo_for(|_| early.map(|client| answer(&client).unwrap())),
        [b"one", b"two"]
    );

    guest.stop_listening();
    let late = guest.echo_for(|address| answer(&TcpStream::connect(address)?));
    assert_eq!(late.unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn a_full_backlog_is_offered_one_client_at_a_time() {
    let mut guest = Guest::serving();
    guest.card.overflow = 1;
    let clients: Vec<_> = (0..20)
        .map(|index| ask(guest.address(), &[index]))
        .collect();
    let echoes: Vec<_> =
        guest.echo_for(|_| clients.iter().flat_map(|it| answer(it).unwrap()).collect());
    assert_eq!(echoes, Vec::from_iter(0..20));
    let first: Vec<_> = segments(&guest)
        .take(2)
        .map(|it| (it.syn(), it.src_port()))
        .collect();
    assert_eq!(first[0], first[1]);
}

#[test]
fn a_guest_that_stands_still_is_sent_nothing_twice() {
    let mut guest = Guest::serving();
    let _client = TcpStream::connect(guest.address()).unwrap();
    thread::sleep(Duration::from_millis(1500));
    assert!(guest.card.network.receive().is_some());
    assert_eq!(guest.card.network.receive(), None);
}

#[test]
fn resets_pass_both_ways() {
    let mut guest = Guest::serving();
    let client = TcpStream::connect(guest.address()).unwrap();
    let handle = guest.accept();
    guest.socket(handle).abort();
    assert_eq!(
        guest.echo_for(|_| answer(&client)).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );

    let client = TcpStream::connect(guest.address()).unwrap();
    let handle = guest.accept();
    rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO)).unwrap();
    drop(client);
    guest.until(|guest| (guest.socket(handle).state() == State::Closed).then_some(()));
}

#[test]
fn a_client_can_still_send_after_the_guest_has_finished() {
    let mut guest = Guest::serving();
    let mut client = TcpStream::connect(guest.address()).unwrap();
    let handle = guest.accept();
    guest.socket(handle).close();
    assert_eq!(guest.echo_for(|_| answer(&client)).unwrap(), b"");
    client.write_all(b"and another thing").unwrap();
    drop(client);
    assert_eq!(guest.read_to_end(handle), b"and another thing");
}

#[test]
fn a_slow_client_holds_the_guest_back_and_gets_everything_after_it_ends() {
    let mut guest = Guest::serving();
    let client = ask(guest.address(), b"");
    let handle = guest.accept();
    let acknowledged = fill(&mut guest, handle);
    let finishing = thread::spawn(|| guest.card.network.finish());
    assert!(answer(&client).unwrap().starts_with(&acknowledged));
    finishing.join().unwrap();
}
