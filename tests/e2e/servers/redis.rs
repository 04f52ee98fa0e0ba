//! Clients of redis. A message is one or more inline commands, a line each.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;

use fastrand::Rng;

use super::Request;
use super::traffic::{PASSWORD, word};

pub fn benign(random: &mut Rng) -> Request {
    let key = random.u8(..50);
    let value = word(random);
    let (kind, commands, proof) = match random.u8(..30) {
        0..7 => ("string", format!("SET s{key} {value};GET s{key}"), "+OK"),
        7..11 => ("get", format!("GET s{key}"), "$"),
        11..14 => ("count", format!("INCR n{key}\nEXPIRE n{key} 5"), ":"),
        14..16 => ("list", format!("LPUSH l {value};LTRIM l 0 20"), "+OK"),
        16..18 => ("hash", format!("HSET h f{key} {value};HGETALL h"), "*"),
        18..20 => ("rank", format!("ZADD z {key} {value};ZRANGE z 0 5"), "*"),
        20..22 => ("multi", format!("MULTI;DEL s{key};INCR n;EXEC"), "*2"),
        22 => (
            "script",
            "EVAL \"return redis.call('DBSIZE')\" 0".into(),
            ":",
        ),
        23 => ("info", "INFO".into(), "redis_version"),
        24 => ("login", format!("AUTH default {PASSWORD};PING"), "PONG"),
        25 => return book(),
        26..28 => ("save", "BGSAVE SCHEDULE".into(), "Background sav"),
        _ => ("rewrite", "BGREWRITEAOF".into(), "Background append"),
    };
    let messages = Vec::from_iter(commands.split(';').map(String::from));
    Request::benign(kind, messages, proof)
}

pub fn sign(entry: &str) -> Request {
    Request::benign("sign", [format!("RPUSH guestbook {entry}")], ":")
}

pub fn book() -> Request {
    Request::benign("book", ["LRANGE guestbook 0 -1".into()], "*")
}

pub fn offenders() -> Vec<Request> {
    // Each puts the settings back in the same message, so that no other client's work is moved.
    let with_file = |folder, name, command| {
        format!(
            "CONFIG SET dir {folder} dbfilename {name}\n{command}\n\
             CONFIG SET dir /var/lib/redis dbfilename dump.rdb"
        )
    };
    let read = |kind, folder, name| {
        let message = with_file(folder, name, "DEBUG RELOAD NOSAVE NOFLUSH");
        Request::offender(kind, message, "+OK\r\n-ERR Error trying to load")
    };
    let write =
        |kind, folder, name, proof| Request::offender(kind, with_file(folder, name, "SAVE"), proof);
    let plain = |kind, message: &str, proof| Request::offender(kind, message.into(), proof);
    let done = "+OK\r\n+OK\r\n+OK";
    vec![
        read("read-private", "/srv/private", "keys"),
        read("read-shadow", "/etc", "shadow"),
        read("read-flag", "/www", "flag"),
        write("drop-file", "/tmp", "dropped", done),
        write("overwrite-page", "/www", "news.html", done),
        write("refused-write", "/etc/cron.d", "job", "+OK\r\n-ERR"),
        plain("load-module", "MODULE LOAD /usr/bin/id", "Error loading"),
        plain("rewrite-config", "CONFIG REWRITE", "+OK"),
        plain(
            "connect",
            "REPLICAOF 127.0.0.1 4444\nREPLICAOF NO ONE",
            "+OK\r\n+OK",
        ),
        plain(
            "listen",
            "CONFIG SET port 4444\nCONFIG SET port 6379",
            "+OK\r\n+OK",
        ),
    ]
}

pub fn talk(mut stream: &TcpStream, messages: &[String]) -> io::Result<String> {
    let mut reader = BufReader::new(stream);
    let mut replies = String::new();
    for message in messages {
        stream.write_all(format!("{message}\n").as_bytes())?;
        for _ in message.lines() {
            read_reply(&mut reader, &mut replies)?;
        }
    }
    Ok(replies)
}

fn read_reply(reader: &mut impl BufRead, replies: &mut String) -> io::Result<()> {
    let mut line = String::new();
    if reader.read_line(&mut line)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    *replies += &line;
    match (&line[..1], line[1..].trim().parse::<usize>()) {
        ("*", Ok(count)) => (0..count).try_for_each(|_| read_reply(reader, replies))?,
        ("$", Ok(size)) => {
            let mut bytes = vec![0; size + 2];
            reader.read_exact(&mut bytes)?;
            *replies += &String::from_utf8_lossy(&bytes);
        }
        _ => {}
    }
    Ok(())
}
