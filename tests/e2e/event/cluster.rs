//! `analyze --queue` and `worker`, with real NATS servers on loopback.

mod link;
mod objects;
mod servers;
mod support;
mod workers;

use std::fs;

use super::{BUDGET, Running, event};
use crate::support::cli::User;
use crate::support::service::{client, ports};

#[test]
fn killing_a_worker_a_server_and_the_submitter_loses_nothing() {
    let user = User::new();
    let [clients @ .., a, b, c] = ports::<6>();
    let routes = [a, b, c]
        .map(|port| format!("nats://127.0.0.1:{port}"))
        .join(", ");
    let server = |(port, route)| {
        user.nats(
            port,
            &format!("cluster {{ name: c, listen: 127.0.0.1:{route}, routes: [{routes}] }}"),
        )
    };
    let mut servers = Vec::from_iter(clients.into_iter().zip([a, b, c]).map(server));
    let queue = clients
        .map(|port| format!("nats://127.0.0.1:{port}"))
        .join(",");
    let hosts = [(); 3].map(|()| User::stranger());
    let mut workers = Vec::from_iter(hosts.iter().map(|host| host.worker(&[&queue])));

    let polls = event("polls");
    let mixed = event("mixed");
    user.write("policy.toml", "watch = ['sh']");
    let analyze = |more: &[&str]| {
        let passes = [
            "-a",
            "syscalls,kernel-integrity,pov-classify",
            "--policy",
            "policy.toml",
            "-y",
        ];
        user.command(
            &[
                &["analyze", &polls, &mixed, "--json"],
                &passes[..],
                &BUDGET,
                more,
            ]
            .concat(),
        )
    };
    // Its findings fill the pipe, so it gets no further than it is read.
    let mut submitter = Running::start(analyze(&["--db", "cluster.db", "--queue", &queue]));
    let mut wait = |count| (0..count).for_each(|_| _ = submitter.says(r#""kind":"outcome""#));
    wait(6);
    drop(workers.remove(0));
    wait(10);
    // The one that leads the queue of jobs is missed the most.
    let leads = |port: &u16| {
        let log = fs::read_to_string(user.path(&port.to_string())).unwrap();
        log.contains("new stream leader for '$G > reprise-jobs'")
    };
    drop(servers.remove(clients.iter().position(leads).unwrap()));
    wait(15);
    drop(submitter);
    assert_ne!(
        user.query(
            "cluster.db",
            "SELECT count(*) FROM verdicts WHERE verdict = 'pending'"
        ),
        "0"
    );

    Running::start(analyze(&["--db", "cluster.db", "--queue", &queue])).ends_with(3);
    Running::start(analyze(&["--db", "local.db"])).ends_with(3);
    let [ours, theirs] = ["local.db", "cluster.db"].map(|database| user.query(database, ".dump"));
    assert_eq!(
        ours.lines()
            .zip(theirs.lines())
            .find(|(ours, theirs)| ours != theirs),
        None
    );
    assert!(ours.len() == theirs.len() && ours.contains("root cause: loop!parse"));
}

#[test]
fn credentials_and_tls() {
    let user = User::new();
    let [port, closed] = ports();
    let [key, certificate] =
        ["key.pem", "cert.pem"].map(|name| user.path(name).to_str().unwrap().to_owned());
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    client(
        "openssl",
        &[
            &Vec::from_iter(request.split_whitespace())[..],
            &["-keyout", &key, "-out", &certificate],
        ]
        .concat(),
    );
    let tls = format!(
        "tls {{ cert_file: {certificate:?}, key_file: {key:?}, ca_file: {certificate:?}, verify: true }}"
    );
    let _server = user.nats(
        port,
        &format!("{tls}\nauthorization {{ user: referee, password: \"se/cret\" }}"),
    );

    let trace = event("mixed/povs/red.trace");
    let open = format!("tls://127.0.0.1:{port}");
    let [right, wrong] =
        ["se%2Fcret", "guess"].map(|password| format!("tls://referee:{password}@127.0.0.1:{port}"));
    let files = [
        "--queue-ca",
        &certificate,
        "--queue-cert",
        &certificate,
        "--queue-key",
        &key,
    ];
    let _worker = user.worker(&[&[right.as_str()][..], &files].concat());
    let analyze = |queue: &str, files: &[&str]| {
        user.command(&[&["analyze", &trace, "--queue", queue], files].concat())
    };
    let mut with_password = analyze(&open, &files);
    with_password
        .env("NATS_USER", "referee")
        .env("NATS_PASSWORD", "se/cret");
    assert!(
        Running::start(with_password)
            .ends_with(1)
            .contains("ALERT: crash")
    );

    for (queue, files, why) in [
        (&wrong, &files[..], "authorization"),
        (&right, &files[..2], ""),
        (&right, &[], "certificate"),
        (&right, &["--queue-creds", "absent"], "absent: No such file"),
        (&format!("127.0.0.1:{closed}"), &[], "refused"),
        (&"http://127.0.0.1".into(), &[], "give an address"),
    ] {
        let said = Running::start(analyze(queue, files)).ends_with(2);
        assert!(
            said.contains("cannot connect to the queue at") && said.contains(why),
            "{said}"
        );
        assert!(!said.contains("guess") && !said.contains("cret"), "{said}");
    }
}
