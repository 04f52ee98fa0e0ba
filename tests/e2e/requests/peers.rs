//! True clients, the time of day, and jobs.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use reprise_schema::Trace;

use super::{Listing, visit};
use crate::support::cli::User;
use crate::support::service::Service;
use crate::support::until;

/// It opens a file for each line, and answers.
const MARKER: &str =
    "mkdir /tmp/seen; echo 'while read name; do : >/tmp/seen/$name.sh; echo ok; done' >/tmp/marker";

fn ask(stream: &mut TcpStream, name: &str) {
    stream.write_all(format!("{name}\n").as_bytes()).unwrap();
    stream.read_exact(&mut [0; 3]).unwrap();
}

#[test]
fn clients_of_the_loopback_are_told_apart_whatever_the_guests_clock_says() {
    let user = User::new();
    let script =
        "date -s 2001-01-01 >/dev/null; mkdir /tmp/www; cd /tmp/www; touch a1 a2 b1 b2; httpd -f";
    let before = SystemTime::now();
    let service = Service::start(user.recorder(&["-p", "0:80"], &["sh", "-c", script]));
    let mut clients = visit(&service.url("/a"), "127.0.0.2", 2, 2, &[]);
    clients.extend(visit(&service.url("/b"), "127.0.0.3", 2, 2, &[]));
    service.stop();
    let span = before - Duration::from_millis(1)..SystemTime::now();

    let listing = Listing::of(&user, &["run.trace"]);
    let sessions = user.run(&["analyze", "--json", "-a", "connections", "run.trace"]);
    let sessions = sessions.expect(0).json_lines();
    for (name, client) in &clients {
        let request = listing.request(name, "text").unwrap();
        assert_eq!(request["client"], **client);
        let time: Timestamp = request["time"].as_str().unwrap().parse().unwrap();
        assert!(span.contains(&SystemTime::from(time)), "{time}");
        let mut sessions = sessions.iter();
        let session = sessions.find(|it| it["session"] == request["session"]);
        let session = session.unwrap();
        assert_eq!(session["client"], **client);
        assert!(session["source"].as_str().unwrap().starts_with("10.0.2.2:"));
    }
    let is_reachable = || {
        Trace::open(&user.path("run.trace"))
            .unwrap()
            .header
            .reachable
    };
    assert_eq!(is_reachable(), Some(true));
    user.shell("true").expect(0);
    assert_eq!(is_reachable(), Some(false));
}

#[test]
fn a_client_is_known_in_a_part_or_a_window_that_began_after_it_connected() {
    let user = User::new();
    let script = format!("{MARKER}; nc -l -p 80 -e sh /tmp/marker");
    let options = "record --engine emu -p 0:80 --rotate-every 0.2 -o run.trace -- sh -c";
    let words = Vec::from_iter(options.split(' ').chain([&*script]));
    let service = Service::start(user.command(&words));
    let mut stream = TcpStream::connect(service.address).unwrap();
    let client = stream.local_addr().unwrap().to_string();
    let part = |number: usize| format!("run.{number:04}.trace");
    let count_parts = || {
        (1..)
            .take_while(|&it| user.path(&part(it)).exists())
            .count()
    };
    ask(&mut stream, "early");
    let earlier = count_parts();
    until(|| {
        ask(&mut stream, "between");
        count_parts() > earlier
    });
    ask(&mut stream, "late");
    drop(stream);
    service.wait().expect(0);

    let join = |first| Vec::from_iter((first..=count_parts()).flat_map(|it| user.read(&part(it))));
    user.write("whole.trace", join(1));
    user.write("later.trace", join(earlier + 1));
    let whole = Listing::of(&user, &["whole.trace"]);
    let from = whole.opens("between", "sh")[0]["at"].to_string();
    user.run(&["pack", "whole.trace", "--from", &from, "-o", "window.pack"])
        .expect(0);
    for trace in ["whole.trace", "later.trace", "window.pack"] {
        let listing = Listing::of(&user, &[trace]);
        let mut requests = listing.all("request");
        let late = requests.find(|it| it["text"] == "late\n").unwrap();
        assert_eq!(late["client"], *client, "{trace}");
        assert_eq!(listing.openers("late", "sh", late), ["sh"], "{trace}");
        let has_early = !listing.opens("early", "sh").is_empty();
        assert_eq!(has_early, trace == "whole.trace");
    }
}

#[test]
fn a_datagram_is_a_request() {
    let user = User::new();
    let script = "
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(('', 53))
while True:
    name, client = server.recvfrom(99)
    open(b'/tmp/seen/%s.python' % name, 'w')
    server.sendto(name, client)";
    let library = super::servers::python_library();
    let options = [
        "-p",
        "0:53/udp",
        "--copy",
        &library,
        "--copy",
        "/usr/bin/python3",
    ];
    let start = "mkdir /tmp/seen; /usr/bin/python3 -Sc \"$0\"";
    let service = Service::start(user.recorder(&options, &["sh", "-c", start, script]));
    let clients = ["2", "3"].map(|name| {
        let socket = UdpSocket::bind(format!("127.0.0.{name}:0")).unwrap();
        socket
            .set_read_timeout(Some(Duration::from_millis(200)))
            .unwrap();
        // One that comes before the service listens is lost.
        until(|| {
            socket.send_to(name.as_bytes(), service.address).unwrap();
            socket.recv(&mut [0]).is_ok()
        });
        (name, socket.local_addr().unwrap())
    });
    service.stop();

    let listing = Listing::of(&user, &["run.trace"]);
    for (name, client) in clients {
        let opens = listing.opens(name, "python");
        assert!(!opens.is_empty());
        for open in opens {
            let found: SocketAddr = open["client"].as_str().unwrap().parse().unwrap();
            assert_eq!(found, client);
        }
    }
}

#[test]
fn a_job_is_followed_into_a_server_and_the_runs_own_command_is_none() {
    let user = User::new();
    let script = format!(
        "{MARKER}; nc -ll -p 81 -e sh /tmp/marker &
        until echo own | nc 127.0.0.1 81; do sleep 0.1; done; : >/tmp/seen/own.client; nc -l -p 80 -e echo ok; wait"
    );
    let service = Service::start(user.recorder(&["-p", "0:80"], &["sh", "-c", &script]));
    let mut stream = TcpStream::connect(service.address).unwrap();
    stream.read_exact(&mut [0; 3]).unwrap();
    for name in ["first", "second"] {
        let job = format!("echo {name} | nc 127.0.0.1 81; : >/tmp/seen/{name}.client");
        user.run(&["exec", "run.trace", "--", "sh", "-c", &job])
            .expect(0);
    }
    service.stop();

    let listing = Listing::of(&user, &["run.trace"]);
    let jobs = ["own", "first", "second"].map(|name| {
        let text = format!("{name}\n");
        let mut requests = listing.all("request");
        let request = requests.find(|it| it["text"] == *text).unwrap();
        assert_eq!(request["local"], true);
        assert_eq!(listing.openers(name, "sh", request), ["sh"]);
        assert_eq!(listing.opens(name, "sh")[0]["job"], request["job"]);
        // The client has read the reply, and still does not work for its own request.
        let clients = listing.opens(name, "client");
        assert_eq!(clients.is_empty(), name == "own");
        for open in clients {
            assert!(open["request"].is_null() && open["job"] == request["job"]);
        }
        request["job"].as_u64()
    });
    assert!(matches!(jobs, [None, Some(first), Some(second)] if first < second));
}
