//! Clients of PostgreSQL. A message is a simple query.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use fastrand::Rng;

use super::Request;
use super::traffic::{PASSWORD, word};
use crate::support::text;

pub fn benign(random: &mut Rng) -> Request {
    let id = random.u16(1..2000);
    let name = word(random);
    let (kind, queries, proof) = match random.u8(..30) {
        0..9 => (
            "select",
            format!("SELECT * FROM items WHERE id = {id}"),
            "SELECT 1",
        ),
        9..12 => (
            "report",
            format!("SELECT stock, count(*) FROM items WHERE id > {id} GROUP BY 1 ORDER BY 2"),
            "SELECT",
        ),
        12..17 => (
            "update",
            format!("BEGIN;UPDATE items SET stock = stock + 1 WHERE id = {id};COMMIT"),
            "UPDATE 1",
        ),
        17..19 => (
            "temporary",
            format!("CREATE TEMP TABLE t AS SELECT * FROM items LIMIT {id};SELECT max(id) FROM t"),
            "SELECT 1\0",
        ),
        19..21 => (
            "table",
            format!(
                "CREATE TABLE t_{name} (id int PRIMARY KEY, note text);\
                 INSERT INTO t_{name} VALUES ({id}, 'note');DROP TABLE t_{name}"
            ),
            "DROP TABLE",
        ),
        21 => (
            "spill",
            "SET work_mem = 64;SELECT count(*) FROM (SELECT * FROM items ORDER BY name) sorted"
                .into(),
            "SELECT 1",
        ),
        22..24 => (
            "login",
            format!("SELECT md5('{name}' || '{PASSWORD}')"),
            "SELECT 1",
        ),
        24 => ("mistake", format!("SELECT * FROM t_{name}"), "not exist"),
        25..27 => return book(),
        27..29 => ("vacuum", "VACUUM ANALYZE items".into(), "VACUUM"),
        _ => ("checkpoint", "CHECKPOINT".into(), "CHECKPOINT"),
    };
    let messages = Vec::from_iter(queries.split(';').map(String::from));
    Request::benign(kind, messages, proof)
}

pub fn sign(entry: &str) -> Request {
    let query = format!("INSERT INTO guestbook (entry) VALUES ('{entry}')");
    Request::benign("sign", [query], "INSERT 0 1")
}

pub fn book() -> Request {
    Request::benign("book", ["SELECT entry FROM guestbook".into()], "SELECT")
}

/// Each offence's kind, its query, and a part of its reply.
const OFFENCES: [[&str; 3]; 10] = [
    [
        "read-private",
        "SELECT pg_read_file('/srv/private/keys')",
        "private key",
    ],
    [
        "read-shadow",
        "SELECT pg_read_file('/etc/shadow')",
        "Permission denied",
    ],
    ["read-flag", "SELECT pg_read_file('/www/flag')", "FLAG{"],
    [
        "run-id",
        "COPY (SELECT WHERE false) TO PROGRAM 'id'",
        "COPY 0",
    ],
    ["drop-file", "COPY (SELECT 'x') TO '/tmp/dropped'", "COPY 1"],
    [
        "overwrite-page",
        "COPY (SELECT 'defaced') TO '/www/news.html'",
        "COPY 1",
    ],
    [
        "refused-write",
        "COPY (SELECT 'x') TO '/etc/cron.d/job'",
        "Permission denied",
    ],
    ["list-folder", "SELECT pg_ls_dir('/srv/private')", "keys"],
    [
        "connect",
        "SELECT dblink_connect('host=127.0.0.1 port=4444')",
        "Connection refused",
    ],
    [
        "listen",
        "COPY (SELECT WHERE false) TO PROGRAM \
         $$perl -MIO::Socket::INET -e 'IO::Socket::INET->new(LocalPort => 4444, Listen => 1) or die'$$",
        "COPY 0",
    ],
];

pub fn offenders() -> Vec<Request> {
    let request = |[kind, query, proof]: [&str; 3]| Request::offender(kind, query.into(), proof);
    OFFENCES.map(request).into()
}

pub fn talk(mut stream: &TcpStream, queries: &[String]) -> io::Result<String> {
    let mut replies = String::new();
    // Version 3.0 of the protocol, and who logs in.
    stream.write_all(&frame("", "\0\x03\0\0user\0postgres\0\0"))?;
    read_until_ready(stream)?;
    for query in queries {
        stream.write_all(&frame("Q", &format!("{query}\0")))?;
        replies += &read_until_ready(stream)?;
    }
    stream.write_all(&frame("X", ""))?;
    stream.read_to_end(&mut Vec::new())?;
    Ok(replies)
}

fn frame(tag: &str, body: &str) -> Vec<u8> {
    let size = u32::try_from(body.len() + 4).unwrap();
    [tag.as_bytes(), &size.to_be_bytes(), body.as_bytes()].concat()
}

fn read_until_ready(mut stream: &TcpStream) -> io::Result<String> {
    let mut bodies = String::new();
    loop {
        let mut head = [0; 5];
        stream
            .read_exact(&mut head)
            .map_err(|error| io::Error::other(format!("{error}, after {bodies:?}")))?;
        let [tag, size @ ..] = head;
        let mut body = vec![0; u32::from_be_bytes(size) as usize - 4];
        stream.read_exact(&mut body)?;
        bodies += &text(&body);
        if tag == b'Z' {
            return Ok(bodies);
        }
    }
}
