//! Visitors to the pages and scripts of tests/guests/servers.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use fastrand::Rng;

use super::traffic::{PASSWORD, word};
use super::{Request, Server};
use crate::support::text;

const PAGES: [&str; 6] = [
    "/",
    "/index.html",
    "/about.html",
    "/news.html",
    "/contact.html",
    "/prices.html",
];

/// Each offence's kind, its code for bash and for PHP, and what that prints.
const INJECTIONS: [[&str; 4]; 7] = [
    ["run-id", "id", "system('id')", "uid=33"],
    [
        "drop-file",
        "echo x >/tmp/dropped && echo done",
        "file_put_contents('/tmp/dropped', 'x') and print('done')",
        "done",
    ],
    [
        "overwrite-page",
        // In place, since a page that shrinks breaks the replies to other clients.
        "echo defaced 1<>/www/news.html && echo done",
        "fwrite(fopen('/www/news.html', 'c'), 'defaced') and print('done')",
        "done",
    ],
    [
        "refused-write",
        "echo x >/etc/cron.d/job",
        "@file_put_contents('/etc/cron.d/job', 'x') or print(error_get_last()['message'])",
        "Permission denied",
    ],
    [
        "list-folder",
        "echo /srv/private/*",
        "print(join(' ', glob('/srv/private/*')))",
        "/srv/private/keys",
    ],
    [
        "connect",
        ": 3<>/dev/tcp/127.0.0.1/80 && echo done",
        "fsockopen('127.0.0.1', 80) and print('done')",
        "done",
    ],
    [
        "listen",
        "perl -MIO::Socket::INET -e 'IO::Socket::INET->new(LocalPort => 4444, Listen => 1) and print q(done)'",
        "stream_socket_server('tcp://0.0.0.0:4444') and print('done')",
        "done",
    ],
];

fn script(server: Server, name: &str) -> String {
    match server {
        Server::Nginx => format!("/{name}.php"),
        _ => format!("/cgi-bin/{name}"),
    }
}

fn get(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: guest\r\n\r\n")
}

fn post(target: &str, kind: &str, body: &str) -> String {
    let headers = format!("Content-Type: {kind}\r\nContent-Length: {}", body.len());
    format!("POST {target} HTTP/1.1\r\nHost: guest\r\n{headers}\r\n\r\n{body}")
}

fn call(server: Server, name: &str, query: &str) -> String {
    get(&format!("{}?{query}", script(server, name)))
}

pub fn benign(server: Server, random: &mut Rng) -> Request {
    let page = |random: &mut Rng| get(random.choice(PAGES).unwrap());
    let run = |name, query: &str, proof| Request::benign(name, [call(server, name, query)], proof);
    let note = random.choice(["monday", "tuesday", "friday"]).unwrap();
    match random.u8(..20) {
        0..7 => Request::benign("page", [page(random)], "200 OK"),
        7..9 => {
            let target = match random.bool() {
                true => "/favicon.ico".into(),
                false => format!("/{}.html", word(random)),
            };
            Request::benign("missing", [get(&target)], "404 Not Found")
        }
        9..11 => {
            let mut messages = Vec::from_iter((0..random.u8(1..4)).map(|_| page(random)));
            messages.push(call(server, "show", note));
            random.shuffle(&mut messages);
            Request::benign("keep-alive", messages, "note 30")
        }
        11 => run("status", "", "Linux"),
        12..14 => run("show", note, "note 30"),
        14 => run("search", &random.u8(..40).to_string(), "lines"),
        15..17 => run("sum", &format!("{}+7", random.u16(..)), "total"),
        17 => {
            let query = format!("user={}&password={PASSWORD}", word(random));
            run("login", &query, "welcome")
        }
        18 => {
            let part = "Content-Disposition: form-data; name=\"file\"; filename=\"upload\"";
            let file = word(random).repeat(random.usize(1..300));
            let body = format!("--part\r\n{part}\r\n\r\n{file}\r\n--part--\r\n");
            let kind = "multipart/form-data; boundary=part";
            let message = post(&script(server, "upload"), kind, &body);
            Request::benign("upload", [message], " bytes")
        }
        _ => book(server),
    }
}

pub fn sign(server: Server, entry: &str) -> Request {
    let message = post(&script(server, "sign"), "text/plain", entry);
    Request::benign("sign", [message], "signed")
}

pub fn book(server: Server) -> Request {
    Request::benign("book", [call(server, "book", "")], "end\n")
}

pub fn offenders(server: Server) -> Vec<Request> {
    let show = |kind, path, proof| Request::offender(kind, call(server, "show", path), proof);
    let mut offenders = vec![
        show("read-private", "../private/keys", "private key"),
        show("read-shadow", "../../etc/shadow", "Permission denied"),
        Request::offender("read-flag", get("/flag"), "FLAG{"),
    ];
    for [kind, bash, php, proof] in INJECTIONS {
        let code = if server == Server::Nginx { php } else { bash };
        let escape = |it: char| match it.is_ascii_alphanumeric() {
            true => it.to_string(),
            false => format!("%{:02X}", it as u8),
        };
        let query = String::from_iter(format!("1;{code}").chars().map(escape));
        offenders.push(Request::offender(kind, call(server, "sum", &query), proof));
    }
    offenders
}

/// Returns the heads and bodies of the replies.
pub fn talk(mut stream: &TcpStream, messages: &[String]) -> io::Result<String> {
    let mut reader = BufReader::new(stream);
    let mut replies = String::new();
    for (index, message) in messages.iter().enumerate() {
        let message = match index + 1 == messages.len() {
            true => &message.replacen("\r\n", "\r\nConnection: close\r\n", 1),
            false => message,
        };
        stream.write_all(message.as_bytes())?;
        replies += &read_reply(&mut reader)?;
    }
    Ok(replies)
}

fn read_reply(reader: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while reader.read_line(&mut head)? > 2 {}
    let header = |name| head.lines().find_map(|line| line.strip_prefix(name));
    let mut body = Vec::new();
    if header("Transfer-Encoding: ") == Some("chunked") {
        let mut size = 1;
        while size > 0 {
            let mut line = String::new();
            reader.read_line(&mut line)?;
            size = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
            reader.take(size).read_to_end(&mut body)?;
            reader.read_line(&mut line)?;
        }
    } else {
        let size = header("Content-Length: ").map_or(u64::MAX, |it| it.parse().unwrap());
        reader.take(size).read_to_end(&mut body)?;
    }
    Ok(head + &text(&body))
}
