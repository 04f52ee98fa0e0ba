//! A baseline gives away no password and no user's name.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use crate::support::cli::User;
use crate::support::service::Service;
use crate::support::text;

const NAME: &str = "mallory";
/// Of one length, so that sizes do not tell them apart.
const PASSWORD: &str = "swordfish";
const WRONG: &str = "moonlight";

/// Each way of sending a password.
fn logins(password: &str) -> Vec<Vec<u8>> {
    let sql = format!("ALTER USER {NAME} PASSWORD '{password}'\0");
    let postgres = [
        format!("\0\0\0\x16\0\x03\0\0user\0{NAME}\0\0"),
        format!("p\0\0\0\x0e{password}\0"),
        format!("Q\0\0\0{}{sql}", char::from(sql.len() as u8 + 4)),
    ];
    let logins = [
        format!("GET /{NAME}/{password}?password={password} HTTP/1.1\r\n\r\n"),
        format!("POST / HTTP/1.1\r\n\r\n{password} {NAME}\r\nuser={NAME}&password={password}"),
        format!("GET / HTTP/1.1\r\nAuthorization: {password}\r\nCookie:{password}\r\n\r\n"),
        format!("*3\r\n$4\r\nAUTH\r\n$7\r\n{NAME}\r\n$9\r\n{password}\r\n"),
        format!("AUTH {password}\r\nPING\r\n"),
        format!("USER {NAME}\r\nPASS {password}\r\n"),
        format!("{NAME}\n{password}\n"),
        postgres.concat(),
    ];
    logins.map(Vec::from).into()
}

/// The server opens a file of the user's for each client.
fn record(user: &User, trace: &str, requests: &[Vec<u8>]) {
    let script = format!(
        "mkdir -p /home/{NAME}; touch /home/{NAME}/{NAME}
         exec nc -ll -p 9 -e wc - /home/{NAME}/{NAME}"
    );
    let service = Service::start(user.recorder(&["-p", "0:9/tcp"], &["sh", "-c", &script]));
    for request in requests {
        let mut stream = TcpStream::connect(service.address).unwrap();
        stream.write_all(request).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
    service.stop();
    std::fs::rename(user.path("run.trace"), user.path(trace)).unwrap();
}

#[test]
fn a_baseline_cannot_confirm_a_guess_at_a_password() {
    let user = User::new();
    let right = logins(PASSWORD);
    record(
        &user,
        "benign.trace",
        &[&right[..], &right, &right].concat(),
    );
    let [first, second] = ["normal.json", "again.json"].map(|name| {
        user.run(&["model", "baseline", "benign.trace", "-o", name])
            .expect(0);
        text(&user.read(name))
    });
    for secret in [NAME, PASSWORD, "/home"] {
        assert!(!first.contains(secret), "{secret} is in {first}");
    }
    let digests = |baseline: &str| {
        let baseline: serde_json::Value = serde_json::from_str(baseline).unwrap();
        let folders = &baseline["services"]["TCP port 9"]["words"]["folder"]["counts"];
        Vec::from_iter(folders.as_object().unwrap().keys().cloned())
    };
    assert!(digests(&first).iter().all(|it| !second.contains(it)));

    // However it is hashed, a word that the baseline knows would score less than one that it lacks.
    record(
        &user,
        "guesses.trace",
        &[right.clone(), logins(WRONG)].concat(),
    );
    let words =
        "analyze guesses.trace --json -a intrusion --baseline normal.json --evidence packets";
    let mut findings = user
        .run(&Vec::from_iter(words.split(' ')))
        .expect(0)
        .json_lines();
    findings.retain(|it| it["bytes"][0].as_u64() > Some(0));
    findings.sort_by_key(|it| it["session"].as_u64());
    let scores = Vec::from_iter(findings.iter().map(|it| it["score"].as_f64().unwrap()));
    let (known, unknown) = scores.split_at(right.len());
    assert_eq!(known, unknown);
}
