//! Real servers, with several clients at once.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::{fs, thread};

use reprise_apt::Apt;

use super::{Clients, Listing, visit};
use crate::support::cli::User;
use crate::support::service::{Service, client, ports};
use crate::support::{images, lasting, project};

const PYTHON_STACK: &str = "
    mkdir /tmp/seen; busybox mkfifo /tmp/daemon
    redis-server --unixsocket /tmp/redis --enable-module-command yes --save '' >/dev/null &
    while read name; do : >/tmp/seen/$name.daemon; done </tmp/daemon &
    until redis-cli -s /tmp/redis ping; do sleep 0.1; done
    /usr/bin/python3 -S /fixtures/backend.py 2>/dev/null &
    until [ -e /tmp/ready ]; do sleep 0.1; done
    nginx -c /fixtures/nginx.conf; wait";

const NODE_STACK: &str = "
    mkdir /tmp/seen; /usr/bin/node /fixtures/backend.js &
    until [ -e /tmp/ready ]; do sleep 0.1; done
    /usr/bin/caddy run --config /fixtures/Caddyfile --adapter caddyfile 2>/dev/null";

pub fn python_library() -> String {
    let script = "import sysconfig; print(end=sysconfig.get_path('stdlib'))";
    client("/usr/bin/python3", &["-c", script]).text()
}

/// Records `script`, with the guest's ports published as the host's.
pub fn start(user: &User, script: &str, copies: &[&str], published: &[(u16, u16)]) -> Service {
    let pem = user.path("tls.pem");
    let pem = pem.to_str().unwrap();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=guest";
    let words = request.split(' ').chain(["-keyout", pem, "-out", pem]);
    client("openssl", &Vec::from_iter(words));
    let fixtures = project("tests/guests/requests");
    let mut options = vec![
        format!("--rootfs={}", images::services()),
        format!("--copy={pem}:/tls.pem"),
        format!("--copy={}:/fixtures", fixtures.display()),
    ];
    options.extend(copies.iter().map(|path| format!("--copy={path}")));
    for (host, guest) in published {
        options.push(format!("--publish={host}:{guest}/tcp"));
    }
    let options = Vec::from_iter(options.iter().map(String::as_str));
    Service::start(user.recorder(&options, &["sh", "-c", script]))
}

/// Visits all of these at once, each from an address of its own and on two connections.
fn visit_together(urls: &[String]) -> Clients {
    thread::scope(|scope| {
        let visitors = (3..).zip(urls).map(|(host, url)| {
            scope.spawn(move || visit(url, &format!("127.0.0.{host}"), 6, 2, &["--http1.1"]))
        });
        let visitors = Vec::from_iter(visitors).into_iter();
        visitors.flat_map(|it| it.join().unwrap()).collect()
    })
}

#[test]
fn nginx_python_redis_and_a_daemon_all_work_for_the_outside_client() {
    let user = User::new();
    let [plain, secure, direct] = ports();
    let service = start(
        &user,
        PYTHON_STACK,
        &["/usr/bin/python3", &python_library()],
        &[(plain, 80), (secure, 443), (direct, 5443)],
    );
    let alone = visit(&service.url("/alone"), "127.0.0.2", 3, 1, &[]);
    let together = visit_together(&[
        service.url("/plain"),
        format!("https://127.0.0.1:{secure}/secure"),
        format!("https://127.0.0.1:{direct}/direct"),
    ]);
    service.stop();

    let listing = Listing::of(&user, &["run.trace"]);
    for (name, client) in alone.iter().chain(&together) {
        let request = listing.request(name, "text").unwrap();
        assert_eq!(request["client"], **client);
        assert!(request["text"].as_str().unwrap().ends_with("\r\n\r\n"));
        let openers = |place| listing.openers(name, place, request);
        assert_eq!(openers("handler"), ["python3"]);
        assert_eq!(openers("redis"), ["python3", "redis-server"]);
        assert_eq!(openers("nginx"), ["python3", "nginx"]);
        assert_eq!(openers("child"), ["sh"]);
        assert_eq!(openers("daemon"), ["sh"]);
        assert!(openers("pool") == ["python3"] || together.contains_key(name));
    }
    assert!(listing.all("request").all(|it| it["local"] == false));
    let ticks = listing.opens("nobody", "timer");
    assert!(ticks.iter().all(|it| it["unknown"] == true), "{ticks:?}");
}

#[test]
fn an_acknowledgment_does_not_part_a_request_from_its_work() {
    let user = User::new();
    let [port] = ports();
    let service = start(
        &user,
        "mkdir /tmp/seen; /usr/bin/python3 -S /fixtures/relay.py",
        &["/usr/bin/python3", &python_library()],
        &[(port, 80)],
    );
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    // Like HTTP/2, SSH cannot be read and does not speak in turns.
    for (said, answer) in [("SSH-2.0-asks", "ack"), ("acknowledges", "done")] {
        stream.write_all(said.as_bytes()).unwrap();
        stream.read_exact(&mut vec![0; answer.len()]).unwrap();
    }
    service.stop();

    let listing = Listing::of(&user, &["run.trace"]);
    let request = listing.request("late", "forwarded").unwrap();
    assert_eq!(listing.openers("late", "handler", request), ["python3"]);
}

fn caddy() -> String {
    let path = lasting("images").join("caddy");
    if !path.exists() {
        let package = Apt::update().unwrap().download("caddy").unwrap();
        let (_, program) = package.file("usr/bin", "caddy").unwrap();
        fs::write(&path, program).unwrap();
        client("chmod", &["+x", path.to_str().unwrap()]);
    }
    format!("{}:/usr/bin/caddy", path.display())
}

#[test]
fn node_and_go_are_followed_as_far_as_that_is_certain() {
    let user = User::new();
    let [proxy, direct] = ports();
    let node = client("node", &["-p", "process.execPath"]).text();
    let service = start(
        &user,
        NODE_STACK,
        &[&format!("{}:/usr/bin/node", node.trim()), &caddy()],
        &[(proxy, 443), (direct, 5443)],
    );
    let url = |port, name| format!("https://127.0.0.1:{port}/{name}");
    let mut proxied = visit(&url(proxy, "old"), "127.0.0.2", 3, 1, &["--http1.1"]);
    proxied.extend(visit(&url(proxy, "new"), "127.0.0.2", 3, 1, &["--http2"]));
    let alone = visit(&url(direct, "alone"), "127.0.0.2", 3, 1, &[]);
    let together = visit_together(&[url(direct, "direct"), url(proxy, "proxied")]);
    service.stop();

    let listing = Listing::of(&user, &["run.trace"]);
    for (name, client) in proxied.iter().chain(&alone).chain(&together) {
        let is_direct = alone.contains_key(name) || name.starts_with("direct");
        let field = if is_direct { "text" } else { "forwarded" };
        let Some(request) = listing.request(name, field) else {
            assert!(name.starts_with("proxied"), "{name} is not listed");
            let opens = listing.opens(name, "handler");
            assert!(matches!(opens[..], [open] if open["unknown"] == true));
            continue;
        };
        assert_eq!(request["client"], **client);
        assert_eq!(request["text"].is_string(), is_direct);
        let openers = |place| listing.openers(name, place, request);
        assert_eq!(openers("handler"), ["node"]);
        assert_eq!(openers("child"), ["sh"]);
        assert!(!openers("pool").is_empty() || together.contains_key(name));
    }
    assert!(listing.all("request").all(|it| it["local"] == false));
}
