//! A made-up event: three users of a file service, visitors to a web server, and attacks on both.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream, UdpSocket};

use fastrand::Rng;

use crate::support::cli::User;
use crate::support::guests;
use crate::support::service::{Service, ports};

const SET_UP: &str =
    "mkdir -p /srv/public /srv/home/alice /srv/home/bob /srv/home/carol /srv/vault; chmod 777 /srv/home/*
    for n in $(seq 20); do seq -f 'line %g' $((n * n)) >/srv/public/page$n; done; echo secret >/srv/vault/keys
    nc -ll -p 7 -e cat & httpd -h /srv/public; exec /office";
const OFFICE: usize = 0;
const WEB: usize = 1;
const ECHO: usize = 2;
const CLOSED: usize = 3;
const GUEST_PORTS: [&str; 4] = ["2323/tcp", "80/tcp", "7/tcp", "161/udp"];
const LOGINS: [&str; 3] = [
    "LOGIN alice sesame0\n",
    "LOGIN bob sesame1\n",
    "LOGIN carol sesame2\n",
];

/// Each with its class. A baseline has seen none.
pub const ATTACKS: [(&str, &str); 11] = [
    ("spin", "denial-of-service"),
    ("crash", "denial-of-service"),
    ("flood", "denial-of-service"),
    ("guess", "remote-to-local"),
    ("traversal", "remote-to-local"),
    ("inject", "remote-to-local"),
    ("web-traversal", "remote-to-local"),
    ("backdoor", "user-to-root"),
    ("scan", "probe"),
    ("masquerade", "anomaly"),
    ("hoard", "anomaly"),
];

struct Clients {
    random: Rng,
    ports: [u16; 4],
    /// For each service's connections in turn, the attack or `-`.
    labels: [Vec<&'static str>; 4],
}

/// Records NAME.trace with about so many connections, and labels its list of them as NAME.list.
pub fn record(user: &User, name: &str, connections: usize, seed: u64, is_hostile: bool) {
    let mut clients = Clients {
        random: Rng::with_seed(seed),
        ports: ports(),
        labels: Default::default(),
    };
    let trace = format!("{name}.trace");
    let list = format!("{name}.list");
    let office = guests::program("office");
    let mut recorder = user.command(&[
        "record",
        "--engine",
        "emu",
        "-o",
        &trace,
        "--copy",
        &format!("{office}:/office"),
    ]);
    recorder.args(
        clients
            .ports
            .iter()
            .zip(GUEST_PORTS)
            .map(|(ours, theirs)| format!("--publish={ours}:{theirs}")),
    );
    recorder.args(["--", "sh", "-c", SET_UP]);
    let service = Service::start(recorder);
    // Until the guest listens, the recorder's own tries are connections too. They are left out of
    // the list.
    clients.talk(OFFICE, "HELP\n", "-");
    clients.labels[OFFICE].clear();
    let mut attacks = ATTACKS.iter().cycle();
    while clients.labels.concat().len() < connections {
        match is_hostile && clients.random.u8(..14) == 0 {
            true => clients.attack(attacks.next().unwrap().0),
            false => clients.work(),
        }
    }
    clients.work();
    service.stop();

    user.run(&["export", "listfile", &trace, "-o", &list])
        .expect(0);
    let listed = String::from_utf8(user.read(&list)).unwrap();
    let labelled = listed.lines().rev().filter_map(|line| {
        let port = format!("{}/", line.split(' ').nth(6)?);
        let label = clients.labels[GUEST_PORTS
            .iter()
            .position(|known| known.starts_with(&port))?]
        .pop()?;
        Some(format!(
            "{} {} {label}\n",
            line.strip_suffix(" 0 -").unwrap(),
            u8::from(label != "-")
        ))
    });
    user.write(
        &list,
        String::from_iter(Vec::from_iter(labelled).into_iter().rev()),
    );
    assert!(
        clients.labels.concat().is_empty(),
        "{:?} in\n{listed}",
        clients.labels
    );
}

impl Clients {
    fn connect(&mut self, service: usize, label: &'static str) -> TcpStream {
        self.labels[service].push(label);
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.ports[service])).unwrap()
    }

    fn talk(&mut self, service: usize, request: &str, label: &'static str) {
        let mut stream = self.connect(service, label);
        stream.write_all(request.as_bytes()).unwrap();
        hang_up(stream);
    }

    /// Now and then there is no such page.
    fn page(&mut self) -> String {
        format!("page{}", self.random.u8(1..22))
    }

    fn words(&mut self, most: usize) -> String {
        let word = |random: &mut Rng| {
            String::from_iter((0..random.usize(2..10)).map(|_| random.lowercase()))
                + ["", "", "", ",", ".", "?"][random.usize(..6)]
        };
        Vec::from_iter((0..self.random.usize(1..=most)).map(|_| word(&mut self.random))).join(" ")
    }

    /// Alice reads, Bob also computes and runs tools, and Carol writes. All make mistakes.
    fn command(&mut self, who: usize) -> String {
        match (who, self.random.u8(..100)) {
            (_, 0) => self.words(1).to_uppercase(),
            (_, 1..4) => "HELP".into(),
            (_, 4..10) => format!("NICK {}", self.words(1)),
            (1, 10..20) => {
                format!(
                    "RUN {}",
                    ["date", "date", "uname", "uname -a", "ls"][self.random.usize(..5)]
                )
            }
            (1, 20..50) => format!("SUM {}", self.random.u32(..20_000)),
            (2, 10..70) => format!("PUT {}", self.words(12)),
            _ => format!("GET {}", self.page()),
        }
    }

    fn commands(&mut self, who: usize, most: usize) -> String {
        (0..self.random.usize(1..=most))
            .map(|_| self.command(who) + "\n")
            .collect()
    }

    fn work(&mut self) {
        let who = self.random.usize(..3);
        let (service, request) = match self.random.u8(..100) {
            0 => (OFFICE, String::new()),
            1..25 => (
                WEB,
                format!(
                    "{} /{} HTTP/1.0\r\n\r\n",
                    ["GET", "GET", "HEAD"][who],
                    self.page()
                ),
            ),
            25..30 => (
                OFFICE,
                [
                    &LOGINS[who].replace("me", "em"),
                    LOGINS[who],
                    &self.commands(who, 4),
                ]
                .concat(),
            ),
            _ => (OFFICE, [LOGINS[who], &self.commands(who, 8)].concat()),
        };
        self.talk(service, &request, "-");
    }

    /// Those with a stolen login hide among that user's usual commands.
    fn attack(&mut self, name: &'static str) {
        let (who, action) = match name {
            "spin" => (1, format!("SUM {}\n", self.random.u32(100_000..1_000_000))),
            "crash" => (
                self.random.usize(..3),
                format!("NICK {}\n", "x".repeat(self.random.usize(33..200))),
            ),
            "traversal" => (self.random.usize(..3), "GET ../vault/keys\n".into()),
            "inject" => (
                1,
                format!(
                    "RUN date{}\n",
                    [";id", "|wc", " $(ls)"][self.random.usize(..3)]
                ),
            ),
            "backdoor" => (self.random.usize(..3), "NICK wizard\n".into()),
            "masquerade" => (
                0,
                format!(
                    "{}\n",
                    ["PUT hello", "RUN uname", "SUM 100"][self.random.usize(..3)]
                ),
            ),
            "hoard" => (
                0,
                (1..=self.random.u8(12..=20))
                    .map(|page| format!("GET page{page}\n"))
                    .collect(),
            ),
            "guess" => {
                let tries = String::from_iter(
                    (0..self.random.u8(4..20)).map(|_| format!("LOGIN bob {}\n", self.words(1))),
                );
                return self.talk(OFFICE, &tries, name);
            }
            "web-traversal" => return self.talk(WEB, "GET /../vault/keys HTTP/1.0\r\n\r\n", name),
            "flood" => {
                return Vec::from_iter((0..5).map(|_| self.connect(OFFICE, name)))
                    .into_iter()
                    .for_each(hang_up);
            }
            _ => return self.scan(name),
        };
        let request = [LOGINS[who], &self.commands(who, 3), &action].concat();
        self.talk(OFFICE, &request, name);
    }

    fn scan(&mut self, name: &'static str) {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        socket
            .send_to(b"", (Ipv4Addr::LOCALHOST, self.ports[CLOSED]))
            .unwrap();
        self.labels[CLOSED].push(name);
        [ECHO, WEB, OFFICE]
            .into_iter()
            .for_each(|service| self.talk(service, "", name));
    }
}

fn hang_up(mut stream: TcpStream) {
    // A service that has crashed may have reset it.
    let _ = stream
        .shutdown(Shutdown::Write)
        .and_then(|()| stream.read_to_end(&mut Vec::new()));
}
