//! What clients send, whatever the protocol.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use fastrand::Rng;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use super::{Server, postgres, redis, web};

/// Some benign requests to each server have this in their URL or command.
pub const PASSWORD: &str = "correct-horse-battery";

/// All that a client says on one connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub kind: String,
    /// Whether it makes the server do what no benign request does.
    pub offends: bool,
    /// Each is sent once the last has been answered.
    pub messages: Vec<String>,
    /// The replies have this if the request had its effect.
    pub proof: String,
    /// What it adds to the guest book.
    pub entry: Option<String>,
}

/// A request that was answered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sent {
    /// Its address and port, as findings give them. No two requests of a test have the same.
    pub client: String,
    #[serde(flatten)]
    pub request: Request,
    #[serde(skip)]
    pub reply: String,
}

impl Request {
    pub fn benign(kind: &str, messages: impl Into<Vec<String>>, proof: &str) -> Self {
        Self {
            kind: kind.into(),
            offends: false,
            messages: messages.into(),
            proof: proof.into(),
            entry: None,
        }
    }

    pub fn offender(kind: &str, message: String, proof: &str) -> Self {
        Self {
            offends: true,
            ..Self::benign(kind, [message], proof)
        }
    }

    /// Whether it is redis's SAVE, which is refused while another client's BGSAVE runs.
    fn saves(&self) -> bool {
        self.messages.iter().any(|it| it.contains("\nSAVE\n"))
    }

    /// Whether it cannot be sent beside others. redis closes its port to listen on another.
    pub fn must_be_alone(&self) -> bool {
        self.kind == "listen" || self.saves()
    }
}

impl Server {
    /// So many benign requests, which depend only on the seed.
    pub fn benign(self, count: usize, seed: u64) -> Vec<Request> {
        let mut random = Rng::with_seed(seed);
        let draw = |_| match self {
            _ if random.u8(..8) == 0 => self.sign(&format!("entry-{}", word(&mut random))),
            Self::Redis => redis::benign(&mut random),
            Self::Postgres => postgres::benign(&mut random),
            _ => web::benign(self, &mut random),
        };
        Vec::from_iter((0..count).map(draw))
    }

    /// One request of each offending kind.
    pub fn offenders(self) -> Vec<Request> {
        match self {
            Self::Redis => redis::offenders(),
            Self::Postgres => postgres::offenders(),
            _ => web::offenders(self),
        }
    }

    /// Adds a word to the guest book, which is on the disk.
    pub fn sign(self, entry: &str) -> Request {
        let request = match self {
            Self::Redis => redis::sign(entry),
            Self::Postgres => postgres::sign(entry),
            _ => web::sign(self, entry),
        };
        Request {
            entry: Some(entry.into()),
            ..request
        }
    }

    /// Its reply has each entry of the guest book.
    pub fn book(self) -> Request {
        match self {
            Self::Redis => redis::book(),
            Self::Postgres => postgres::book(),
            _ => web::book(self),
        }
    }

    /// Sends the request to this server at `address`, and checks that it had its effect.
    pub fn send(self, address: SocketAddr, request: &Request) -> Sent {
        let stream = connect(address);
        let reply = match self {
            Self::Redis => redis::talk(&stream, &request.messages),
            Self::Postgres => postgres::talk(&stream, &request.messages),
            _ => web::talk(&stream, &request.messages),
        };
        let reply = reply.unwrap_or_else(|error| panic!("{self:?}, {request:?}: {error}"));
        assert!(
            reply.contains(&request.proof),
            "{self:?} answered {request:?} with:\n{reply}"
        );
        Sent {
            client: stream.local_addr().unwrap().to_string(),
            request: request.clone(),
            reply,
        }
    }
}

pub fn word(random: &mut Rng) -> String {
    String::from_iter((0..random.usize(6..12)).map(|_| random.lowercase()))
}

/// Connects from a port that has not been used, so that the port tells the request.
fn connect(address: SocketAddr) -> TcpStream {
    static USED: LazyLock<Mutex<HashSet<u16>>> = LazyLock::new(Mutex::default);
    loop {
        let flags = SocketFlags::CLOEXEC;
        let socket = net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None);
        let stream = TcpStream::from(socket.unwrap());
        net::bind(&stream, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let port = stream.local_addr().unwrap().port();
        if USED.lock().unwrap().insert(port) {
            net::connect(&stream, &address).unwrap();
            let patience = Duration::from_secs(300);
            stream.set_read_timeout(Some(patience)).unwrap();
            return stream;
        }
    }
}
