//! Connections that the guest starts.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddrV4, TcpListener};

use reprise_net::GATEWAY;

use crate::guest::Guest;

/// A server on the host's loopback, and its address for the guest.
fn server() -> (TcpListener, SocketAddrV4) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = SocketAddrV4::new(GATEWAY, listener.local_addr().unwrap().port());
    (listener, address)
}

#[track_caller]
fn assert_unvisited(server: &TcpListener) {
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    server.set_nonblocking(false).unwrap();
}

#[test]
fn only_an_allowed_server_is_reached() {
    let (allowed, open) = server();
    let (other, closed) = server();
    assert_eq!(Guest::new(&[], false).connect(open), None);
    assert_unvisited(&allowed);

    let mut guest = Guest::new(&[&format!("host:{}", open.port())], false);
    assert_eq!(guest.connect(closed), None);
    assert_unvisited(&other);

    let handle = guest.connect(open).unwrap();
    guest.socket(handle).send_slice(b"question").unwrap();
    guest.socket(handle).close();
    guest.echo_for(|_| {
        let mut stream = allowed.accept().unwrap().0;
        let mut question = String::new();
        stream.read_to_string(&mut question).unwrap();
        write!(stream, "{question} answered").unwrap();
    });
    assert_eq!(guest.read_to_end(handle), b"question answered");

    drop(allowed);
    assert_eq!(guest.connect(open), None);
}

#[test]
fn the_sinkhole_swallows_everything_and_answers_a_whole_request() {
    let (server, address) = server();
    let mut guest = Guest::new(&[], true);
    let mut answer_to = |pieces: &[&str]| {
        let handle = guest.connect(address).unwrap();
        for piece in pieces {
            guest.socket(handle).send_slice(piece.as_bytes()).unwrap();
            guest.until(|guest| (guest.socket(handle).send_queue() == 0).then_some(()));
        }
        guest.socket(handle).close();
        String::from_utf8(guest.read_to_end(handle)).unwrap()
    };
    let post = [
        "POST /loot HT",
        "TP/1.1\r\ncontent-length: 8\r\n\r\nflag",
        "{42}",
    ];
    assert!(answer_to(&post).starts_with("HTTP/1.1 200 OK\r\n"));
    assert_eq!(answer_to(&post[..2]), "");
    assert_eq!(answer_to(&["NICK bot\r\n", "JOIN #net\r\n"]), "");
    assert_unvisited(&server);
}
