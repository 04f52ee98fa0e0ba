//! Work is tied to the request that caused it, and each request to its true client.
//!
//! The services open `/tmp/seen/REF.PLACE` wherever they work for `GET /REF`. curl says which of its
//! addresses asked for each REF, and that is the truth.

mod overlaps;
mod peers;
mod servers;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::cli::User;
use crate::support::service::client;

/// The address and port that asked for each REF.
type Clients = BTreeMap<String, String>;

/// Asks for `url` with each number from 1 to `count` after it, from the address `from`.
fn visit(url: &str, from: &str, count: usize, at_once: usize, options: &[&str]) -> Clients {
    let urls = format!("{url}[1-{count}]");
    let at_once = at_once.to_string();
    let args = [
        "-sSfkZ",
        "--no-progress-meter",
        "--parallel-immediate",
        "--parallel-max",
        &at_once,
        "--interface",
        from,
        "-w",
        "%{url} %{local_ip}:%{local_port}\n",
        &urls,
    ];
    let said = client("curl", &[&args, options].concat()).text();
    let clients = Clients::from_iter(said.lines().filter_map(|line| {
        let (name, client) = line.rsplit_once('/')?.1.split_once(' ')?;
        Some((name.into(), client.into()))
    }));
    assert_eq!(clients.len(), count, "{said}");
    clients
}

/// The findings of the `requests` pass.
struct Listing(Vec<Value>);

impl Listing {
    fn of(user: &User, traces: &[&str]) -> Self {
        let args = [&["analyze", "--json", "-a", "requests"], traces].concat();
        Self(user.run(&args).expect(0).json_lines())
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |it| it["kind"] == kind)
    }

    /// The one request whose `field` begins by asking for this REF, if there is one.
    fn request(&self, name: &str, field: &str) -> Option<&Value> {
        let line = format!("GET /{name} HTTP/1.1\r\n");
        let mut found = self
            .all("request")
            .filter(|it| it[field].as_str().is_some_and(|it| it.starts_with(&line)));
        let request = found.next();
        assert_eq!(found.next(), None);
        request
    }

    fn opens(&self, name: &str, place: &str) -> Vec<&Value> {
        let path = format!("/tmp/seen/{name}.{place}");
        Vec::from_iter(self.all("work").filter(|it| it["path"] == *path))
    }

    /// Checks that each open of this mark is for `request` or for an unknown one. Returns the
    /// programs that are known to have opened it for `request`.
    #[track_caller]
    fn openers(&self, name: &str, place: &str, request: &Value) -> Vec<&str> {
        let opens = self.opens(name, place);
        assert!(!opens.is_empty(), "{name}.{place} is tied to nothing");
        let known = opens.into_iter().filter(|it| it["unknown"] == false);
        Vec::from_iter(known.map(|open| {
            assert_eq!(open["client"], request["client"], "{open}");
            assert_eq!(open["request"], request["at"], "{open}");
            open["comm"].as_str().unwrap()
        }))
    }
}
