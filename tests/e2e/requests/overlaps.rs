//! An event loop's work for one client is never given to another that it has just read from.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread;

use super::servers::{python_library, start};
use super::{Listing, visit};
use crate::support::cli::User;
use crate::support::service::ports;

struct Client(TcpStream);

impl Client {
    fn new(port: u16, name: &str) -> Self {
        Self(TcpStream::connect(("127.0.0.1", port)).unwrap()).ask(name)
    }

    fn ask(mut self, name: &str) -> Self {
        let request = format!("GET /{name} HTTP/1.1\r\n\r\n");
        self.0.write_all(request.as_bytes()).unwrap();
        self
    }

    fn wait(self) -> Self {
        let mut lines = BufReader::new(&self.0).lines();
        assert!(lines.any(|line| line.unwrap().is_empty()));
        self
    }
}

#[test]
fn work_beside_another_request_is_unknown() {
    let user = User::new();
    let [first, second] = ports();
    let service = start(
        &user,
        "mkdir /tmp/seen; /usr/bin/python3 -S /fixtures/overlaps.py",
        &["/usr/bin/python3", &python_library()],
        &[(first, 80), (second, 81)],
    );
    let other = || Client::new(second, "other").wait();
    thread::scope(|scope| {
        scope.spawn(other);
        let url = format!("https://127.0.0.1:{first}/ticket");
        visit(&url, "127.0.0.2", 1, 1, &["--http1.1", "--tlsv1.3"]);
    });
    let kept_alive = Client::new(first, "earlier").wait().ask("successor");
    other();
    kept_alive.wait();
    for name in ["loopback", "unix"] {
        let proxied = [name, "beside"].map(|name| Client::new(first, name));
        other();
        for client in proxied {
            client.wait();
        }
    }
    Client::new(first, "reaped").wait();
    other();
    Client::new(first, "handed").wait();
    let pooled = Client::new(first, "pooled");
    other();
    pooled.wait();
    Client::new(second, "alone").wait();
    service.stop();

    let listing = Listing::of(&user, &["run.trace"]);
    let is_unknown =
        |name| matches!(listing.opens(name, "late")[..], [open] if open["unknown"] == true);
    let names = [
        "ticket1",
        "successor",
        "loopback",
        "unix",
        "reaped",
        "scheduled",
        "pooled",
    ];
    let mut wrong = Vec::from_iter(names.into_iter().filter(|name| !is_unknown(name)));
    if !listing.opens("nobody", "parent").is_empty() {
        wrong.push("nobody");
    }
    assert!(wrong.is_empty(), "{wrong:?} went to the wrong client");
    for (name, place) in [("handed", "child"), ("alone", "late")] {
        let request = listing.request(name, "text").unwrap();
        assert_eq!(listing.openers(name, place, request), ["python3"]);
    }
}
